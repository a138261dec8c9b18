// There is no scheduler stack: whoever has to wait fires the events that are
// due and switches straight to the next task, which is often itself.
#include "verbs_sim/world/scheduler.h"

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "verbs_sim/world/core.h"
#include "verbs_sim/world/task.h"

namespace faultline::sim {
namespace {

// An empty poll waits for this share of the time that has been quiet so far, so
// a busy loop overshoots its own deadline by no more than that.
constexpr Nanos kIdleShare = 8;
constexpr Nanos kShortestIdle = 500;
constexpr Nanos kLongestIdle = 10 * kMillisecond;

// In the usual order, a task that never waits is paused after this many calls.
constexpr int kStepsInATurn = 1024;
constexpr int kGlancesInATurn = 128;

// What a seed can do at a verb call, as ranges of one choice. A pause lasts
// kShortestPause << Choose(kPauseLengths), around a packet's time of flight.
constexpr uint32_t kFirstYieldChoice = 4;
constexpr uint32_t kPauseChoice = 7;
constexpr Nanos kShortestPause = 125;
constexpr uint32_t kPauseLengths = 7;

}  // namespace

void Scheduler::Action::Fire() {
  absl::AnyInvocable<void()> action = std::exchange(closure, nullptr);
  scheduler_.spare_actions_.push_back(this);
  action();
}

void Scheduler::At(Nanos time, absl::AnyInvocable<void()> action) {
  if (spare_actions_.empty()) {
    actions_.push_back(std::make_unique<Action>(*this));
    spare_actions_.push_back(actions_.back().get());
  }
  Action& timer = *spare_actions_.back();
  spare_actions_.pop_back();
  timer.closure = std::move(action);
  Set(timer, time);
}

int Scheduler::StepsInATurn() const {
  return core_.options().seed == 0 ? kStepsInATurn : 1;
}

void Scheduler::TakeTurns() {
  Choices& choices = core_.choices();
  steps_left_ = StepsInATurn();
  if (!can_wait()) return;
  steps_to_limit_ -= steps_left_;

  const auto describe = [] { return std::string("its turn, in a verb"); };
  const Purpose purpose = describe;
  const uint32_t choice =
      choices.usual_order() ? kPauseChoice : choices.Choose(kPauseChoice + 1);
  if (choice < kFirstYieldChoice) return;
  const Nanos pause = choice == kPauseChoice
                          ? kShortestPause << choices.Choose(kPauseLengths)
                          : 0;
  current_->state = Task::State::kBlocked;
  Wait(now_ + pause, purpose);
}

Scheduler::HostActivity& Scheduler::ActivityOf(HostId host) {
  const size_t index = host - kNoHost;
  if (index >= activity_.size()) activity_.resize(index + 1);
  return activity_[index];
}

bool Scheduler::Idle(HostId host, absl::string_view what) {
  if (!can_wait()) return true;
  Task& task = *current_;
  // Code outside the tasks may be driving any number of hosts.
  const bool listens_to_all = !in_task();
  const Nanos news = listens_to_all ? last_news_ : ActivityOf(host).last_news;
  const Nanos quiet = now_ - std::max(news, task.quiet_since);
  const Nanos deadline =
      now_ + std::clamp(quiet / kIdleShare, kShortestIdle, kLongestIdle);

  const auto describe = [what] { return absl::StrCat(what, ", by polling"); };
  if (!listens_to_all) ActivityOf(host).pollers.push_back(&task);
  outside_may_poll_ |= listens_to_all;
  task.state = Task::State::kPolling;
  const WaitResult result = Wait(deadline, describe);
  if (!listens_to_all) std::erase(ActivityOf(host).pollers, &task);
  return result != WaitResult::kHang;
}

void Scheduler::Glance(HostId host, absl::string_view what) {
  if (can_wait() && ++current_->glances >= kGlancesInATurn) Idle(host, what);
}

void Scheduler::NotifyPollers(HostId host) {
  HostActivity& activity = ActivityOf(host);
  activity.last_news = now_;
  for (Task* task : activity.pollers) Wake(*task);
  if (outside_->state == Task::State::kPolling) Wake(*outside_);
  outside_may_poll_ = false;
}

WaitResult Scheduler::Block(Nanos deadline, absl::string_view purpose) {
  return Block(deadline, [purpose] { return std::string(purpose); });
}

WaitResult Scheduler::Block(Nanos deadline, Purpose purpose) {
  if (!can_wait()) return WaitResult::kDeadline;
  current_->state = Task::State::kBlocked;
  const WaitResult result = Wait(deadline, purpose);
  current_->quiet_since = now_;
  return result;
}

WaitResult Scheduler::Sleep(Nanos duration, absl::string_view purpose) {
  const Nanos deadline = duration >= kNever - now_ ? kNever : now_ + duration;
  WaitResult result;
  do {
    result = Block(deadline, purpose);
  } while (result == WaitResult::kWoken);
  return result;
}

WaitResult Scheduler::Await(Condition condition, Nanos deadline,
                            absl::string_view purpose) {
  while (!condition()) {
    const WaitResult result = AwaitAt(nullptr, condition, deadline, purpose);
    if (result != WaitResult::kWoken) return result;
  }
  return WaitResult::kWoken;
}

WaitResult Scheduler::AwaitAt(const void* address, Condition condition,
                              Nanos deadline, absl::string_view purpose) {
  if (!can_wait()) return WaitResult::kDeadline;
  Task& task = *current_;
  task.address = address;
  task.condition = &condition;
  awaiting_.push_back(&task);
  const WaitResult result = Block(deadline, purpose);
  std::erase(awaiting_, &task);
  return result;
}

bool Scheduler::AnyoneWaitsAt(const void* address) const {
  for (const Task* task : awaiting_) {
    if (task->address == address) return true;
  }
  return false;
}

bool Scheduler::WakeAt(const void* address) {
  for (Task* task : awaiting_) {
    if (task->address == address && task->waiting()) {
      Wake(*task);
      return true;
    }
  }
  return false;
}

void Scheduler::RunUntil(Nanos time) {
  if (core_.options().external_clock) {
    while (events_.next_time() <= time && events_.next_time() != kNever) {
      now_ = events_.next_time();
      FireDueEvents();
    }
    if (time != kNever) now_ = std::max(now_, time);
    return;
  }
  const Nanos duration = time == kNever ? kNever : std::max(time, now_) - now_;
  if (!in_task() && time != kNever) {
    time_limit_ += std::min(duration, kNever - time_limit_);
  }
  Sleep(duration, "time to pass");
}

void Scheduler::Wake(Task& task) {
  if (!task.waiting()) return;
  task.Cancel();
  task.state = Task::State::kRunnable;
  runnable_.push_back(&task);
}

// The caller has put the current task in a waiting state.
WaitResult Scheduler::Wait(Nanos deadline, const Purpose& purpose) {
  Task& task = *current_;
  task.glances = 0;
  const bool alone = first_runnable_ == runnable_.size() && awaiting_.empty();
  if (alone && deadline < events_.next_time() && deadline <= time_limit_ &&
      steps_to_limit_ > 0) {
    now_ = std::max(now_, deadline);
    task.state = Task::State::kRunning;
    return WaitResult::kDeadline;
  }
  task.purpose = &purpose;
  task.result = WaitResult::kWoken;
  if (deadline != kNever) Set(task, deadline);
  PassTurn();
  task.purpose = nullptr;
  return task.result;
}

void Scheduler::PassTurn() {
  const int saved_errno = errno;
  Task& self = *current_;
  current_ = outside_.get();
  ++waits_barred_;
  Task& next = ChooseNext();
  --waits_barred_;
  current_ = &self;
  Resume(next);
  errno = saved_errno;
}

// The clock moves only when every task waits.
Task& Scheduler::ChooseNext() {
  for (;;) {
    FireDueEvents();
    if (steps_to_limit_ <= 0) Hang(HangCause::kStepLimit);
    if (first_runnable_ < runnable_.size()) {
      const auto count =
          static_cast<uint32_t>(runnable_.size() - first_runnable_);
      std::swap(runnable_[first_runnable_],
                runnable_[first_runnable_ + core_.choices().Choose(count)]);
      Task& next = *runnable_[first_runnable_++];
      if (first_runnable_ * 2 >= runnable_.size()) {
        runnable_.erase(
            runnable_.begin(),
            runnable_.begin() + static_cast<ptrdiff_t>(first_runnable_));
        first_runnable_ = 0;
      }
      if (next.state == Task::State::kRunnable) return next;
    } else if (!WakeSatisfied()) {
      const Nanos next_time = events_.next_time();
      if (next_time == kNever) {
        Hang(HangCause::kDeadlock);
      } else if (next_time > time_limit_) {
        Hang(HangCause::kTimeLimit);
      } else {
        now_ = next_time;
      }
    }
  }
}

void Scheduler::FireDueEvents() {
  while (events_.next_time() <= now_) {
    events_.Pop().Fire();
    if (--steps_to_limit_ == 0) return;
  }
}

bool Scheduler::WakeSatisfied() {
  for (Task* task : awaiting_) {
    if (task->waiting() && (*task->condition)()) Wake(*task);
  }
  return first_runnable_ < runnable_.size();
}

}  // namespace faultline::sim
