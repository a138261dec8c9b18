#include "tests/workloads/regions.h"

#include <cstring>
#include <memory>
#include <utility>

#include "tests/workloads/payload.h"

namespace faultline::workloads {
namespace {

constexpr size_t kLendableBytes = 40'000;

}  // namespace

Regions::Regions(Stage& stage, int host)
    : stage_(stage),
      host_(host),
      slots_(stage.workload().hosts[host].regions.size()) {}

void Regions::Register(int slot) {
  Context* const context = stage_.seat(host_).context.get();
  if (context == nullptr) return;
  const RegionSpec& spec = stage_.workload().hosts[host_].regions[slot];
  const size_t size = spec.size + kLendableBytes;
  RegionMemory memory;
  if (spec.memory == RegionSpec::Memory::kHost) {
    memory.address = memory.contents = stage_.Allocate(size);
  } else {
    memory = stage_.testbed().AllocateDeviceMemory(size);
  }
  const int index = stage_.AddRegion(host_, spec, memory);
  Noise(index, spec.size).copy(memory.contents, spec.size);
  std::memset(memory.contents, 0, kAtomicBytes);

  const auto disown = [this, index](const void*) {
    History& history = stage_.history();
    history.regions[index].disowned = history.Next();
    stage_.Sight(index);
  };
  Call& call = stage_.BeginCall(Action::kRegister, host_, index);
  absl::StatusOr<Region> region = context->Register(
      memory.address, size,
      {.remote_read = spec.remote_read,
       .remote_write = spec.remote_write,
       .remote_atomic = spec.remote_atomic,
       .kind = spec.memory == RegionSpec::Memory::kHost ? MemoryKind::kHost
                                                        : MemoryKind::kDevice,
       .dmabuf_fd =
           spec.memory == RegionSpec::Memory::kDmabuf ? memory.dmabuf_fd : -1,
       .owner = std::shared_ptr<const void>(memory.address, disown),
       .relaxed_ordering = spec.relaxed_ordering});
  stage_.Reply(call, region.status());
  if (!region.ok()) return;
  if (slots_[slot].index != kNone) {
    // The assignment deregisters what a callback has registered meanwhile.
    stage_.BeginCall(Action::kDeregister, host_, slots_[slot].index)
        .wants_reply = false;
  }
  slots_[slot] = {*std::move(region), index, spec.size};
  TakeKey(slot);
}

void Regions::TakeKey(int slot) {
  const int index = slots_[slot].index;
  if (index == kNone || !stage_.options(host_).data.one_sided) return;
  Call& call = stage_.BeginCall(Action::kTakeKey, host_, index);
  const absl::StatusOr<RemoteKey> key = slots_[slot].region.Key();
  stage_.Reply(call, key.status());
  if (!key.ok()) return;
  History& history = stage_.history();
  stage_.seat(host_).keys[slot].push_back(
      static_cast<int>(history.keys.size()));
  history.keys.push_back({index, history.Next(), key->Serialize()});
}

const Call& Regions::End(Action action, int slot, std::function<void()> then) {
  const int index = slots_[slot].index;
  Call& call = stage_.BeginCall(action, host_, index);
  Region::Done done = [this, &call, slot,
                       then = std::move(then)](const absl::Status& status) {
    stage_.Reply(call, status);
    if (!status.ok() || call.subject == kNone) return;
    stage_.Sight(call.subject);
    if (call.action == Action::kRevoke && stage_.seat(host_).open()) {
      TakeKey(slot);
    }
    then();
  };
  if (action == Action::kRevoke) {
    slots_[slot].region.Revoke(std::move(done));
  } else {
    slots_[slot].index = kNone;
    slots_[slot].region.Deregister(std::move(done));
  }
  call.returned = stage_.history().Next();
  return call;
}

void Regions::Drop() {
  for (Slot& slot : slots_) slot = {};
}

Lease Regions::Lend(int slot, size_t size) {
  const size_t needed = size + Lease::kGuardBytes;
  if (slot == kNone || slots_[slot].index == kNone ||
      slots_[slot].lent + needed > slots_[slot].region.size()) {
    char* const memory = stage_.Allocate(needed);
    return {memory, memory, size};
  }
  const SharedRegion& shared = stage_.region(slots_[slot].index);
  const size_t offset = slots_[slot].lent;
  slots_[slot].lent += needed;
  return {shared.memory.address + offset, shared.memory.contents + offset, size,
          slots_[slot].index, shared.spec.memory != RegionSpec::Memory::kHost};
}

std::optional<Buffer> Regions::View(const Lease& lease, size_t offset,
                                    size_t size) const {
  if (lease.region == kNone) return Buffer(lease.address + offset, size);
  for (const Slot& slot : slots_) {
    if (slot.index != lease.region) continue;
    const char* const start = stage_.region(slot.index).memory.address;
    return slot.region.Slice(lease.address - start + offset, size);
  }
  return std::nullopt;
}

}  // namespace faultline::workloads
