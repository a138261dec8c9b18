// Faults on calls: errnos, waits, ignored calls, and objects that are gone.
#ifndef FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_
#define FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "faults/inject/intercepted_call.h"
#include "faults/inject/layer_state.h"
#include "faults/plan/selectors.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::faults {

// What must become of one call.
struct CallVerdict {
  Occurrence occurrence;
  bool forward = true;  // If not, the call gives `error`, which may be 0.
  int error = 0;
  bool no_errno = false;
  int accept = 0;                // Requests to post before failing.
  internal::ObjectId destroyed;  // For a destroy: its object.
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
  int GoneErrno(const InterceptedCall& call);

  // Counts the call, and waits if a rule says so.
  CallVerdict Before(const InterceptedCall& call);
  // After a call that was forwarded. `made` is the new handle, if any.
  // Preserves errno.
  void After(const InterceptedCall& call, const CallVerdict& verdict,
             void* made, int error);

  bool SuppressesLeak(const void* handle);

 private:
  Occurrence Describe(const InterceptedCall& call);

  // These three need the layer's mutex.
  void NoteCreation(const InterceptedCall& call, void* handle);
  void NoteTransition(const InterceptedCall& call, absl::string_view peer);
  // A copy that lasts as long as the layer.
  absl::string_view Intern(absl::string_view text);

  void CarryOut(const Rule& rule, const InterceptedCall& call,
                CallVerdict& verdict);
  void SetSuppression(const void* handle, LeakSuppression suppression);
  // Leaves a tombstone in the place of `handle`.
  void LeaveTombstone(void* handle, Verb verb, int error);
  // Really destroys the gone objects that would keep `parent` busy.
  void DestroyDeferredChildren(const void* parent);

  LayerState& layer_;
  internal::VerbSet asks_state_;  // A rule for the verb has state= or from=.
  std::atomic<bool> has_tombstones_ = false;
  std::vector<void*> deferred_;  // In the order in which they went.
  std::set<std::string> texts_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_CALL_FAULTS_H_
