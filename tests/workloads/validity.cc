#include "tests/workloads/validity.h"

namespace faultline::workloads {
namespace {

bool NeedsTwoSided(Action action) {
  return action == Action::kSend || action == Action::kSendActive ||
         IsTaggedReceive(action);
}

bool NeedsOneSided(Action action) {
  return IsOneSided(action) || action == Action::kExpectNotification;
}

bool IsOff(Action action, const DataPathOptions& options) {
  return (NeedsTwoSided(action) && !options.two_sided) ||
         (NeedsOneSided(action) && !options.one_sided);
}

bool Grants(const RegionSpec& region, Action action) {
  if (IsPut(action)) return region.remote_write;
  return action == Action::kGet ? region.remote_read : region.remote_atomic;
}

}  // namespace

Validity ValidityOf(const Operation& op, const Circumstances& around) {
  if (IsOff(op.action, *around.own) || IsOff(op.action, *around.peer)) {
    return IsReceive(op.action) || around.to_self ? Validity::kMayBeRefused
                                                  : Validity::kMustBeRefused;
  }
  const bool copied = op.injected() || op.action == Action::kSendActive;
  if (copied && op.size > around.inject_limit) {
    // A put needs no buffer at the peer, and may fit inline.
    return around.to_self || IsPut(op.action) ? Validity::kMayBeRefused
                                              : Validity::kMustBeRefused;
  }
  if (around.target != nullptr &&
      (!Grants(*around.target, op.action) || op.offset > around.target->size)) {
    return Validity::kMustBeRefused;
  }
  if (!op.on_device) return Validity::kValid;
  const bool needs_cpu = IsTaggedReceive(op.action)
                             ? !around.own->receive_into_device_memory
                             : copied || around.to_self;
  if (needs_cpu && op.size > 0) return Validity::kMustBeRefused;
  // A gather of GPU memory cannot be packed, and the device limits its pieces.
  return needs_cpu || around.gather || around.to_self ? Validity::kMayBeRefused
                                                      : Validity::kValid;
}

bool IsEager(const Operation& op, const Circumstances& around) {
  if (op.action != Action::kSend) return true;
  return op.size <= around.inject_limit && !op.synchronous && !op.on_device &&
         (around.to_self || !around.peer->receive_into_device_memory);
}

}  // namespace faultline::workloads
