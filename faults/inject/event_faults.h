// Faults on asynchronous events over hardware, where they can only be changed
// as they are read. The simulator changes them as it raises them.
#ifndef FAULTLINE_FAULTS_INJECT_EVENT_FAULTS_H_
#define FAULTLINE_FAULTS_INJECT_EVENT_FAULTS_H_

#include <infiniband/verbs.h>

#include <vector>

#include "faults/inject/layer_state.h"
#include "faults/plan/selectors.h"
#include "transport/verbs/verbs.h"

namespace faultline::faults {

// Any thread may call.
class EventFaults final : public ForwardingVerbs {
 public:
  explicit EventFaults(LayerState& layer)
      : ForwardingVerbs(layer.below), layer_(layer) {}

  int GetAsyncEvent(ibv_context* context, ibv_async_event* event) override;
  void AckAsyncEvent(ibv_async_event* event) override;

  // Call before `handle` is destroyed: no copy of its events comes out later.
  void Forget(const void* handle);

 private:
  struct Copy {
    ibv_context* context;
    ibv_async_event event;
    bool delivered = false;  // It then waits for an acknowledgement to swallow.
  };

  Occurrence Describe(ibv_context* context, const ibv_async_event& event);
  bool TakeCopy(ibv_context* context, ibv_async_event* event);

  LayerState& layer_;
  std::vector<Copy> copies_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_EVENT_FAULTS_H_
