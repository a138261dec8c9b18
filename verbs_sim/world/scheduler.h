// Virtual time, and the tasks that take turns in it.
#ifndef FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_
#define FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "verbs_sim/world/choices.h"
#include "verbs_sim/world/event_queue.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

class Core;
struct Task;

enum class WaitResult : uint8_t {
  kWoken,
  kDeadline,
  // The wait can never end, and the hang has been reported. Only a caller that
  // is not a task sees this; a task is simply never resumed.
  kHang,
};

// One thread uses a scheduler. Code runs in a task, in an event, or outside
// both; a wait outside both runs the world until it ends.
//
// Step, Idle, Block and Sleep let other code run, which may destroy anything:
// look handles up after them, not before. Inside an event, or with an external
// clock, they return at once. They all preserve errno.
class Scheduler {
 public:
  explicit Scheduler(Core& core);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  Nanos now() const { return now_; }

  // Events. A time in the past means now. Setting a pending timer moves it.
  void Set(Timer& timer, Nanos time) {
    events_.Set(timer, time < now_ ? now_ : time);
  }
  void At(Nanos time, absl::AnyInvocable<void()> action);
  Nanos next_event_time() const { return events_.next_time(); }

  // Call on entry to every verb. The seed may give another task a turn here,
  // or let a little time pass.
  void Step() {
    if (--steps_left_ <= 0) TakeTurns();
  }

  // Call when a poll on `host` finds nothing, and look again afterwards. Lets
  // the world run until Notify(host), or for a bounded time that grows while
  // nothing happens. `what` is what was polled, and must outlive the call.
  // False means as WaitResult::kHang: fail the poll with EDEADLK.
  bool Idle(HostId host, absl::string_view what);

  // Call when code that polls on `host` has something new to see, such as a
  // completion or an event. Cheap when nobody polls.
  void Notify(HostId host);

  // Waits for Wake(current_task()), or the deadline. `purpose` completes
  // "waits for ...", and must outlive the call. Wake-ups may be spurious.
  WaitResult Block(Nanos deadline, absl::string_view purpose);
  void Wake(Task& task);
  WaitResult Sleep(Nanos duration, absl::string_view purpose);

  // Code outside every task counts as one more, on kNoHost.
  Task& current_task() const { return *current_; }

 private:
  void TakeTurns();

  Core& core_;
  Nanos now_ = 0;
  int steps_left_ = 0;
  EventQueue events_;
  Task* current_ = nullptr;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_
