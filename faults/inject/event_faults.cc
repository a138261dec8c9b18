#include "faults/inject/event_faults.h"

#include <algorithm>
#include <mutex>

#include "faults/inject/delivery.h"
#include "transport/verbs/events.h"

namespace faultline::faults {
namespace {

// The QP, CQ or SRQ of the event, which share a place in it; or null.
const void* ElementOf(const ibv_async_event& event) {
  const EventElement element = ElementOfEvent(event.event_type);
  return element == EventElement::kNone || element == EventElement::kPort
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
    const LayerObject* object = layer_.objects.Find(handle);
    if (object != nullptr) DescribeObject(*object, occurrence);
  }
  if (ElementOfEvent(event.event_type) == EventElement::kPort) {
    occurrence.port = event.element.port_num;
  }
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
    const Rule* rule =
        injector.MatchSent(layer_.party, Describe(context, *event));
    const Delivery delivery = DeliveryUnder(rule);
    if (delivery.copies == 0) {
      layer_.below.AckAsyncEvent(event);
      continue;
    }
    if (delivery.delay > absl::ZeroDuration())
      injector.Stall(*rule, layer_.platform);
    const std::lock_guard lock(layer_.mutex);
    copies_.insert(copies_.end(), delivery.copies - 1, {context, *event});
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
