#include "faults/inject/event_faults.h"

#include <algorithm>
#include <mutex>

namespace faultline::faults {
namespace {

bool IsPortEvent(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE:
      return true;
    default:
      return false;
  }
}

// The QP, CQ or SRQ of the event, which share a place in it; or null.
const void* ElementOf(const ibv_async_event& event) {
  return IsPortEvent(event) || event.event_type == IBV_EVENT_DEVICE_FATAL
             ? nullptr
             : event.element.qp;
}

}  // namespace

Occurrence EventFaults::Describe(ibv_context* context,
                                 const ibv_async_event& event) {
  Occurrence occurrence = {.stage = FaultStage::kEvent,
                           .where = Noun::kEvent,
                           .type = event.event_type};
  const std::lock_guard lock(layer_.mutex);
  for (const void* handle :
       {static_cast<const void*>(context), ElementOf(event)}) {
    const BookedObject* object = layer_.book.Find(handle);
    if (object != nullptr) ObjectBook::Describe(*object, occurrence);
  }
  if (IsPortEvent(event)) occurrence.port = event.element.port_num;
  return occurrence;
}

bool EventFaults::TakeCopy(ibv_context* context, ibv_async_event* event) {
  const std::lock_guard lock(layer_.mutex);
  for (Copy& copy : copies_) {
    if (copy.context != context || copy.delivered) continue;
    copy.delivered = true;
    *event = copy.event;
    return true;
  }
  return false;
}

int EventFaults::GetAsyncEvent(ibv_context* context, ibv_async_event* event) {
  if (TakeCopy(context, event)) return 0;
  Injector& injector = layer_.injector;
  while (true) {
    const int result = layer_.below.GetAsyncEvent(context, event);
    if (result != 0) return result;
    const Occurrence occurrence = Describe(context, *event);
    const Rule* rule = injector.Match(layer_.party, occurrence);
    const Action action = rule != nullptr ? rule->effect.action : Action::kPass;
    injector.Observe(layer_.party, occurrence,
                     action == Action::kDrop ? Action::kIgnore : Action::kPass);
    if (action == Action::kDrop) {
      layer_.below.AckAsyncEvent(event);
      continue;
    }
    if (action == Action::kDelay) injector.Stall(*rule, layer_.platform);
    if (action == Action::kDuplicate) {
      const std::lock_guard lock(layer_.mutex);
      copies_.push_back({context, *event});
    }
    return 0;
  }
}

void EventFaults::AckAsyncEvent(ibv_async_event* event) {
  std::unique_lock lock(layer_.mutex);
  const auto copy =
      std::find_if(copies_.begin(), copies_.end(), [&](const Copy& c) {
        return c.delivered && c.event.event_type == event->event_type &&
               ElementOf(c.event) == ElementOf(*event);
      });
  if (copy != copies_.end()) {
    copies_.erase(copy);
    return;
  }
  lock.unlock();
  layer_.below.AckAsyncEvent(event);
}

void EventFaults::Forget(const void* handle) {
  const std::lock_guard lock(layer_.mutex);
  std::erase_if(copies_, [&](const Copy& copy) {
    return !copy.delivered &&
           (copy.context == handle || ElementOf(copy.event) == handle);
  });
}

}  // namespace faultline::faults
