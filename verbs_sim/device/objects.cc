#include "verbs_sim/device/objects.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"

namespace faultline::sim::nic {

absl::string_view KindName(ObjectKind kind) {
  static constexpr absl::string_view kNames[kObjectKinds] = {
      "context", "pd", "mr", "mw", "channel", "cq", "srq", "qp", "ah"};
  return kNames[static_cast<int>(kind)];
}

Object::Object(ObjectKind kind, Process& process, Device& device)
    : kind(kind),
      network(process.node.network),
      core(network.core()),
      process(process),
      device(device) {}

void Object::Hold(Object& parent) {
  parents.push_back(parent.shared_from_this());
  ++parent.children;
}

void Object::Drop(Object& parent) {
  --parent.children;
  parents.erase(
      std::find(parents.begin(), parents.end(), parent.shared_from_this()));
}

ObjectInfo Object::Info() const {
  return {.kind = kind,
          .ordinal = ordinal,
          .name = name,
          .host = process.node.name,
          .process = process.name,
          .device = device.name,
          .handle = handle};
}

std::string Object::Introduce() const {
  return absl::StrCat(name, process.name.empty() ? "" : " of ", process.name,
                      ", made ", core.Describe(made));
}

void Object::Report(FindingKind finding, std::string message,
                    std::string details) const {
  if (const std::string stack = core.StackOf(made); !stack.empty()) {
    absl::StrAppend(&details, "  ", name, " was made at:\n", stack);
  }
  core.Report({.kind = finding,
               .host = process.node.name,
               .object = name,
               .message = std::move(message),
               .details = std::move(details)});
}

void Context::Release() {
  std::erase(device.contexts, this);
  events.Clear();
  network.descriptors().Close(std::exchange(fd, -1));
}

void Context::Raise(ibv_event_type type, Object& about) {
  ibv_async_event event = {.event_type = type};
  // The members of the union are all pointers to handles.
  event.element.qp = static_cast<ibv_qp*>(about.handle);
  Offer({event, &about}, 0);
}

void Context::RaiseForPort(ibv_event_type type, int port) {
  ibv_async_event event = {.event_type = type};
  event.element.port_num = port;
  Offer({event, nullptr}, port);
}

void Context::Offer(const Event& event, int port) {
  Object& subject = event.about != nullptr ? *event.about : *this;
  PacketFate fate;
  if (network.has_faults()) {
    EventSite site = {.at = {.host = process.node.name,
                             .process = process.name,
                             .device = device.name,
                             .port = port},
                      .type = event.event.event_type};
    if (subject.kind == ObjectKind::kCq) site.cq = subject.ordinal;
    if (subject.kind == ObjectKind::kQp) {
      site.at = static_cast<Qp&>(subject).Site();
    }
    fate = network.faults().OnEvent(site);
  }
  if (fate.drop) return;
  // A live subject has a live context.
  auto deliver = [this, event, fate, weak = subject.weak_from_this()] {
    if (weak.expired() || !weak.lock()->alive()) return;
    events.Append() = event;
    if (fate.duplicate) events.Append() = event;
    UpdateDescriptor();
  };
  if (fate.delay <= absl::ZeroDuration()) return deliver();
  core.scheduler().At(TimeAfter(core.now(), fate.delay), std::move(deliver));
}

void Context::Forget(const Object& about) {
  if (events.empty()) return;
  events.RemoveIf([&](const Event& event) { return event.about == &about; });
  UpdateDescriptor();
}

void Context::UpdateDescriptor() {
  network.descriptors().SetReadable(fd, !events.empty());
  if (!events.empty()) core.scheduler().Notify(process.node.id);
}

void Region::Release() {
  device.keys.Remove(rkey);
  pin.reset();
}

void Window::Release() { device.keys.Remove(rkey); }

void Window::Unbind() {
  if (region != nullptr) Drop(*std::exchange(region, nullptr));
  length = 0;
}

}  // namespace faultline::sim::nic
