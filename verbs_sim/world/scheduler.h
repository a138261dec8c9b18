// Virtual time, and the tasks that take turns in it.
#ifndef FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_
#define FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "verbs_sim/world/event_queue.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/types.h"
#include "verbs_sim/world/watchdog.h"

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

enum class TaskRole : uint8_t {
  kForeground,  // The run goes on until it ends.
  kBackground,  // Need not end.
  kThread,      // Need not end, but is given time to.
};

// Says what a task waits for, though not which task. Called only for a hang.
using Purpose = absl::FunctionRef<TaskWait()>;
using Condition = absl::FunctionRef<bool()>;

// One thread uses a scheduler. Code runs in a task, in an event, or outside
// both; a wait outside both runs the world until it ends.
//
// Step, CountPoll, Idle and the waits let other code run, which may destroy
// anything: look handles up after them, not before. Inside an event, or with an
// external clock, they return at once. They all preserve errno. The `what` of a
// wait is as in TaskWait, and must outlive the call.
class Scheduler {
 public:
  explicit Scheduler(Core& core);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // The scheduler whose tasks last ran on this thread, while it lasts.
  static Scheduler* OfThisThread();

  Core& core() const { return core_; }
  Nanos now() const { return now_; }

  // Events. A time in the past means now. Setting a pending timer moves it.
  void Set(Timer& timer, Nanos time) {
    events_.Set(timer, time < now_ ? now_ : time);
  }
  void At(Nanos time, absl::AnyInvocable<void()> action) {
    events_.Add(std::move(action), time < now_ ? now_ : time);
  }
  Nanos next_event_time() const { return events_.next_time(); }

  // Until then, no event is due and Oversee does not return.
  Nanos next_wake_up() const {
    return std::min(next_event_time(), overseen_until_.value_or(kNever));
  }
  // Whether a task would run before the clock moved, if this one waited.
  bool AnyoneCanRun() const;

  // Call on entry to every verb. The seed may give another task a turn here,
  // or let a little time pass.
  void Step() {
    if (--steps_left_ <= 0) TakeTurns();
  }

  // Call when a poll on `host` finds nothing, and look again afterwards. Lets
  // the world run until Notify(host), or for a bounded time that grows while
  // nothing happens. For kCq, `what` is the CQ's name. False means as
  // WaitResult::kHang: fail the poll with EDEADLK.
  bool Idle(HostId host, WaitKind kind, absl::string_view what = {});

  // Call before a poll that is no reason to wait in itself, such as reading the
  // clock. A long run of them is a busy loop, and idles.
  void CountPoll(HostId host, WaitKind kind, absl::string_view what = {});

  // Call when code that polls on `host` has something new to see, such as a
  // completion or an event. Cheap when nobody polls.
  void Notify(HostId host) {
    last_news_ = now_;
    const size_t index = host - kNoHost;
    if (outside_may_poll_ || index >= activity_.size() ||
        !activity_[index].pollers.empty()) {
      return NotifyPollers(host);
    }
    activity_[index].last_news = now_;
  }

  Nanos last_news() const { return last_news_; }

  // Waits for Wake(current_task()), or the deadline. Wake-ups may be spurious.
  WaitResult Block(Nanos deadline, WaitKind kind, absl::string_view what = {});
  WaitResult Block(Nanos deadline, Purpose purpose);
  void Wake(Task& task);
  WaitResult Sleep(Nanos duration);
  // Waits until `condition`, which is asked before each move of the clock.
  WaitResult Await(Condition condition, Nanos deadline, WaitKind kind,
                   absl::string_view what = {});
  WaitResult Await(Condition condition, Nanos deadline, Purpose purpose);
  // For locks: one wait, in line at `address`, until `condition` or WakeAt.
  WaitResult AwaitAt(const void* address, Condition condition, Nanos deadline,
                     WaitKind kind, absl::string_view what = {});
  bool AnyoneWaitsAt(const void* address) const;
  // Wakes the first in line. False if there is nobody.
  bool WakeAt(const void* address);
  // As Sleep, but also moves an external clock, and outside a task does not
  // count towards the time limit.
  void RunUntil(Nanos time);

  // For an owner that judges hangs itself; call outside every task. Runs the
  // world until Wake or the deadline. kHang, with no finding, means that
  // nothing can make progress.
  WaitResult Oversee(Nanos deadline);

  // While one lives, nothing waits, and what happens is put down to the task of
  // that name. For a call that is made on behalf of a real thread.
  class OnBehalfOf {
   public:
    OnBehalfOf(Scheduler& scheduler, uint32_t name);
    OnBehalfOf(const OnBehalfOf&) = delete;
    OnBehalfOf& operator=(const OnBehalfOf&) = delete;
    ~OnBehalfOf();

   private:
    Scheduler& scheduler_;
    uint32_t own_name_;
  };

  // Whether a wait would really wait.
  bool can_wait() const { return waits_barred_ == 0; }

  // Code outside every task counts as one more, on kNoHost. So does an event.
  Task& current_task() const { return *current_; }
  HostId current_host() const;
  bool in_task() const { return current_ != outside_.get(); }
  bool has_tasks() const { return !tasks_.empty(); }
  // A number for the current task's name, which outlives the task.
  uint32_t current_task_name() const;
  const std::string& TaskName(uint32_t name) const { return *names_[name]; }

  uint32_t InternName(std::string name);

  // The task is called HOST/NAME; on kNoHost, only NAME.
  void Spawn(HostId host, absl::string_view name, TaskRole role,
             std::function<void()> body);
  // Never resumes the tasks of `host`, nor starts any until Revive. Does not
  // return to one of them.
  void Abandon(HostId host);
  void Revive(HostId host) { ActivityOf(host).abandoned = false; }
  // For a hang: a task that waits on this host is the likeliest to be its
  // cause.
  void Suspect(HostId host) {
    if (suspect_ == kNoHost) suspect_ = host;
  }
  // Waits for the foreground tasks. False if the run has hung.
  bool Join();
  // Lets what is in flight arrive, and gives threads time to end.
  void Settle();
  // Abandons every task, drops every event from At, and bars waits. Call while
  // what their closures own can still be destroyed.
  void Shutdown();

 private:
  struct HostActivity {
    Nanos last_news = 0;
    bool abandoned = false;
    std::vector<Task*> pollers;
  };

  // The life of a task.
  static void RunTask(void* task);
  void Retire(Task& task);
  void AbandonTask(Task& task);
  void Resume(Task& next);

  // Who runs next.
  int StepsInATurn() const;
  void TakeTurns();
  WaitResult AwaitAt(const void* address, Condition condition, Nanos deadline,
                     Purpose purpose);
  WaitResult Wait(Nanos deadline, const Purpose& purpose);
  void NoteWhereItWaits(Task& task, Nanos deadline);
  void PassTurn();
  Task& ChooseNext();
  void FireDueEvents();
  bool WakeSatisfied();
  void NotifyPollers(HostId host);
  HostActivity& ActivityOf(HostId host);
  void Hang(HangCause cause);

  Core& core_;
  Nanos now_ = 0;
  int steps_left_ = 0;
  int waits_barred_ = 0;
  EventQueue events_;
  Watchdog watchdog_;

  std::unique_ptr<Task> outside_;
  Task* current_;
  std::map<uint64_t, std::unique_ptr<Task>> tasks_;  // By number.
  std::deque<std::unique_ptr<Task>> ended_;
  uint64_t tasks_made_ = 0;
  int foreground_tasks_ = 0;
  int threads_ = 0;
  std::map<std::string, uint32_t> name_numbers_;
  std::vector<const std::string*> names_;

  std::vector<Task*> runnable_;  // The queue starts at first_runnable_.
  size_t first_runnable_ = 0;
  std::vector<Task*> awaiting_;
  std::vector<HostActivity> activity_;
  Nanos last_news_ = 0;  // On any host.
  bool outside_may_poll_ = false;
  bool joining_ = false;
  HostId suspect_ = kNoHost;
  std::optional<Nanos> overseen_until_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_SCHEDULER_H_
