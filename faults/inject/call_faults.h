// Faults on calls: errnos, waits, ignored calls, and objects that are gone.
#ifndef FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_
#define FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "faults/inject/call.h"
#include "faults/inject/layer_state.h"
#include "faults/inject/occurrence.h"

namespace faultline::faults {

// What must become of one call.
struct CallVerdict {
  Occurrence occurrence;
  bool forward = true;  // If not, the call gives `error`, which may be 0.
  int error = 0;
  int accept = 0;       // Requests to post before failing.
  uint64_t serial = 0;  // For a destroy: that of its object.
};

// Any thread may call.
class CallFaults {
 public:
  explicit CallFaults(LayerState& layer);

  // Whether a verb that the plan does not name must still come through Before.
  bool has_tombstones() const {
    return has_tombstones_.load(std::memory_order_relaxed);
  }

  // The errno that the call must give because an object is gone, or 0.
  int GoneErrno(const Call& call);

  // Counts the call, and waits if a rule says so.
  CallVerdict Before(const Call& call);
  // After a call that was forwarded. `made` is the new handle, if any.
  // Preserves errno.
  void After(const Call& call, const CallVerdict& verdict, void* made,
             int error);

  bool Excuses(const void* handle);

 private:
  Occurrence Describe(const Call& call);
  void Obey(const Rule& rule, const Call& call, CallVerdict& verdict);
  void SetExcuse(const void* handle, Excuse excuse);
  // Leaves a tombstone in the place of `handle`.
  void Bury(void* handle, Verb destroyer, int error);
  // Really destroys the gone objects that would keep `parent` busy.
  void DestroyDeferredChildren(const void* parent);

  LayerState& layer_;
  uint64_t asks_state_ = 0;  // Bit N: a rule for verb N has state= or from=.
  std::atomic<bool> has_tombstones_ = false;
  std::vector<void*> deferred_;  // In the order in which they went.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_
