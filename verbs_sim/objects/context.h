// An open device, and its queue of asynchronous events.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_CONTEXT_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_CONTEXT_H_

#include <infiniband/verbs.h>

#include "verbs_sim/objects/object.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/wire/ring.h"

namespace faultline::sim::nic {

struct DeviceContext final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kContext;
  struct Event {
    ibv_async_event event;
    Object* about;  // Null for a port or the device.
  };

  using Object::Object;

  // Stops it and, as the kernel does, all that was made through it.
  void Close();

  void Raise(ibv_event_type type, Object& about);
  void RaiseForPort(ibv_event_type type, int port);
  // Discards unread events, as the kernel does at a destroy.
  void Forget(const Object& about);
  void OnEventsTaken();

  verbs_context extended = {};
  ibv_context& abi = extended.context;
  int fd = -1;
  bool allows_disassociated_destroy = false;
  Ring<Event> events;

 private:
  void Release() override;
  void Offer(const Event& event, int port);
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_CONTEXT_H_
