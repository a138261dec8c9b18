// A thread of the program's own cannot take turns with a world's tasks. In a
// fault matrix its verbs would go unseen, so they end the process instead.
#ifndef FAULTLINE_VERBS_SIM_WORLD_THREAD_GUARD_H_
#define FAULTLINE_VERBS_SIM_WORLD_THREAD_GUARD_H_

#include "absl/strings/string_view.h"

namespace faultline::sim {

class Core;

inline constexpr absl::string_view kForeignThreadMessage =
    "faultline: a thread that is no task called a verb. Start it with "
    "World::Run "
    "or the Platform, or test threaded code with fault_sweep_test.";

// While it lives, `core` is for the calling thread alone.
class ThreadGuard {
 public:
  explicit ThreadGuard(const Core& core);
  ThreadGuard(const ThreadGuard&) = delete;
  ThreadGuard& operator=(const ThreadGuard&) = delete;
  ~ThreadGuard();

  // Call for each verb, with null if the thread has no world. Does not return
  // to a thread that a guard keeps out.
  static void Check(const Core* core);
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_THREAD_GUARD_H_
