// There is no scheduler stack: whoever has to wait fires the events that are
// due and switches straight to the next task, which is often itself.
#include "verbs_sim/world/scheduler.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <functional>
#include <memory>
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
constexpr int kPollsInATurn = 128;

// What a seed can do at a verb call, as ranges of one choice. A pause lasts
// kShortestPause << Choose(kPauseLengths), around a packet's time of flight.
constexpr uint32_t kFirstYieldChoice = 4;
constexpr uint32_t kPauseChoice = 7;
constexpr Nanos kShortestPause = 125;
constexpr uint32_t kPauseLengths = 7;

// A NIC may still write to a buffer on the stack of a task that has ended. Its
// stack is kept from other tasks for a while, so that they are not corrupted.
constexpr size_t kEndedTasksKept = 16;

constexpr Nanos kTimeForArrivals = 200 * kMicrosecond;
constexpr Nanos kTimeForThreads = 60 * kSecond;

// A hang shows the waits that began this near to its limit.
constexpr Nanos kLastWaitsTime = kSecond;
constexpr int64_t kLastWaitsSteps = 4 * int64_t{kStepsInATurn};

thread_local Scheduler* scheduler_of_thread = nullptr;

}  // namespace

// ---- The life of a task.

Scheduler::Scheduler(Core& core)
    : core_(core),
      waits_barred_(core.options().external_clock ? 1 : 0),
      watchdog_(core),
      outside_(
          std::make_unique<Task>(*this, kNoHost, TaskRole::kBackground, 0)),
      current_(outside_.get()) {
  InternName("the main thread");
  outside_->state = Task::State::kRunning;
  outside_->fiber.emplace();
  steps_left_ = StepsInATurn();
}

Scheduler::~Scheduler() {
  Shutdown();
  if (scheduler_of_thread == this) scheduler_of_thread = nullptr;
}

Scheduler* Scheduler::OfThisThread() { return scheduler_of_thread; }

HostId Scheduler::current_host() const { return current_->host; }

uint32_t Scheduler::current_task_name() const { return current_->name; }

uint32_t Scheduler::InternName(std::string name) {
  const auto [entry, is_new] = name_numbers_.try_emplace(
      std::move(name), static_cast<uint32_t>(names_.size()));
  if (is_new) names_.push_back(&entry->first);
  return entry->second;
}

void Scheduler::Spawn(HostId host, absl::string_view name, TaskRole role,
                      std::function<void()> body) {
  assert(host >= kNoHost && host < core_.host_count());
  auto task = std::make_unique<Task>(
      *this, host, role,
      InternName(host == kNoHost
                     ? std::string(name)
                     : absl::StrCat(core_.HostName(host), "/", name)));
  task->number = ++tasks_made_;
  task->body = std::move(body);
  task->quiet_since = now_;
  if (role == TaskRole::kForeground) ++foreground_tasks_;
  if (role == TaskRole::kThread) ++threads_;
  if (ActivityOf(host).abandoned) {
    AbandonTask(*task);
  } else {
    runnable_.push_back(task.get());
  }
  tasks_.emplace_hint(tasks_.end(), tasks_made_, std::move(task));
}

void Scheduler::RunTask(void* argument) {
  Task& task = *static_cast<Task*>(argument);
  std::exchange(task.body, nullptr)();

  Scheduler& scheduler = task.scheduler;
  scheduler.Retire(task);
  task.state = Task::State::kEnded;
  if (scheduler.ended_.size() == kEndedTasksKept) scheduler.ended_.pop_front();
  scheduler.ended_.push_back(
      std::move(scheduler.tasks_.extract(task.number).mapped()));
  scheduler.Notify(task.host);
  scheduler.PassTurn();
}

void Scheduler::Retire(Task& task) {
  if (task.role == TaskRole::kForeground) --foreground_tasks_;
  if (task.role == TaskRole::kThread) --threads_;
  assert(foreground_tasks_ >= 0 && threads_ >= 0);
  if (joining_ && foreground_tasks_ == 0) Wake(*outside_);
}

void Scheduler::Resume(Task& next) {
  Task& self = *current_;
  next.state = Task::State::kRunning;
  if (&next == &self) return;
  if (!next.fiber.has_value()) {
    next.fiber.emplace(core_.options().stack_bytes, &RunTask, &next);
  }
  current_ = &next;
  scheduler_of_thread = this;
  if (self.state == Task::State::kEnded) self.fiber->Exit(*next.fiber);
  self.fiber->SwitchTo(*next.fiber);
}

void Scheduler::AbandonTask(Task& task) {
  if (task.state == Task::State::kAbandoned) return;
  Retire(task);
  task.Cancel();
  task.state = Task::State::kAbandoned;
  std::erase(awaiting_, &task);
}

void Scheduler::Abandon(HostId host) {
  ActivityOf(host).abandoned = true;
  for (const auto& [number, task] : tasks_) {
    if (task->host == host) AbandonTask(*task);
  }
  if (current_->state == Task::State::kAbandoned) PassTurn();
}

bool Scheduler::Join() {
  joining_ = true;
  while (foreground_tasks_ > 0 &&
         Block(kNever, WaitKind::kTasks) == WaitResult::kWoken) {
  }
  joining_ = false;
  return !watchdog_.tripped();
}

WaitResult Scheduler::Oversee(Nanos deadline) {
  assert(!in_task());
  // As a timer, the deadline would hide that nothing else is to come.
  overseen_until_ = deadline;
  const WaitResult result = Block(kNever, WaitKind::kTasks);
  overseen_until_.reset();
  return result;
}

Scheduler::OnBehalfOf::OnBehalfOf(Scheduler& scheduler, uint32_t name)
    : scheduler_(scheduler),
      own_name_(std::exchange(scheduler.current_->name, name)) {
  ++scheduler_.waits_barred_;
}

Scheduler::OnBehalfOf::~OnBehalfOf() {
  --scheduler_.waits_barred_;
  scheduler_.current_->name = own_name_;
}

void Scheduler::Settle() {
  const Nanos time_limit = watchdog_.deadline();
  watchdog_.set_deadline(kNever);
  // A deadline would itself be an event, so the condition watches the clock.
  const Nanos start = now_;
  const auto settled = [&] {
    if (first_runnable_ < runnable_.size()) return false;
    return events_.next_time() - start >
           (threads_ > 0 ? kTimeForThreads : kTimeForArrivals);
  };
  Await(settled, kNever, WaitKind::kTasks);
  watchdog_.set_deadline(Later(time_limit, now_ - start));
}

void Scheduler::Shutdown() {
  ++waits_barred_;
  // A closure's destructor may add tasks, which this loop reaches.
  for (const auto& [number, task] : tasks_) {
    AbandonTask(*task);
    task->body = nullptr;
  }
  events_.DropClosures();
}

// ---- Waits, and who runs next.

int Scheduler::StepsInATurn() const {
  return core_.options().seed == 0 ? kStepsInATurn : 1;
}

void Scheduler::TakeTurns() {
  Choices& choices = core_.choices();
  steps_left_ = StepsInATurn();
  if (!can_wait()) return;
  watchdog_.CountSteps(steps_left_);

  const uint32_t choice =
      choices.usual_order() ? kPauseChoice : choices.Choose(kPauseChoice + 1);
  if (choice < kFirstYieldChoice) return;
  const Nanos pause = choice == kPauseChoice
                          ? kShortestPause << choices.Choose(kPauseLengths)
                          : 0;
  current_->state = Task::State::kBlocked;
  Wait(now_ + pause, [] { return TaskWait{.kind = WaitKind::kTurn}; });
}

Scheduler::HostActivity& Scheduler::ActivityOf(HostId host) {
  const size_t index = host - kNoHost;
  if (index >= activity_.size()) activity_.resize(index + 1);
  return activity_[index];
}

bool Scheduler::Idle(HostId host, WaitKind kind, absl::string_view what) {
  if (!can_wait()) return true;
  Task& task = *current_;
  // Code outside the tasks may be driving any number of hosts.
  const bool listens_to_all = !in_task();
  const Nanos news = listens_to_all ? last_news_ : ActivityOf(host).last_news;
  const Nanos quiet = now_ - std::max(news, task.quiet_since);
  const Nanos deadline =
      now_ + std::clamp(quiet / kIdleShare, kShortestIdle, kLongestIdle);

  const auto describe = [&] {
    TaskWait wait = {.kind = kind, .polls = true};
    (kind == WaitKind::kCq ? wait.objects : wait.what) = std::string(what);
    return wait;
  };
  if (!listens_to_all) ActivityOf(host).pollers.push_back(&task);
  outside_may_poll_ |= listens_to_all;
  task.state = Task::State::kPolling;
  const WaitResult result = Wait(deadline, describe);
  if (!listens_to_all) std::erase(ActivityOf(host).pollers, &task);
  return result != WaitResult::kHang;
}

void Scheduler::CountPoll(HostId host, WaitKind kind, absl::string_view what) {
  if (can_wait() && ++current_->polls >= kPollsInATurn) {
    Idle(host, kind, what);
  }
}

void Scheduler::NotifyPollers(HostId host) {
  HostActivity& activity = ActivityOf(host);
  activity.last_news = now_;
  for (Task* task : activity.pollers) Wake(*task);
  if (outside_->state == Task::State::kPolling) Wake(*outside_);
  outside_may_poll_ = false;
}

WaitResult Scheduler::Block(Nanos deadline, WaitKind kind,
                            absl::string_view what) {
  return Block(deadline, [&] {
    return TaskWait{.kind = kind, .what = std::string(what)};
  });
}

WaitResult Scheduler::Block(Nanos deadline, Purpose purpose) {
  if (!can_wait()) return WaitResult::kDeadline;
  current_->state = Task::State::kBlocked;
  const WaitResult result = Wait(deadline, purpose);
  current_->quiet_since = now_;
  return result;
}

WaitResult Scheduler::Sleep(Nanos duration) {
  const Nanos deadline = Later(now_, duration);
  WaitResult result;
  do {
    result = Block(deadline, WaitKind::kSleep);
  } while (result == WaitResult::kWoken);
  return result;
}

WaitResult Scheduler::Await(Condition condition, Nanos deadline, WaitKind kind,
                            absl::string_view what) {
  return Await(condition, deadline, [&] {
    return TaskWait{.kind = kind, .what = std::string(what)};
  });
}

WaitResult Scheduler::Await(Condition condition, Nanos deadline,
                            Purpose purpose) {
  while (!condition()) {
    const WaitResult result = AwaitAt(nullptr, condition, deadline, purpose);
    if (result != WaitResult::kWoken) return result;
  }
  return WaitResult::kWoken;
}

WaitResult Scheduler::AwaitAt(const void* address, Condition condition,
                              Nanos deadline, WaitKind kind,
                              absl::string_view what) {
  return AwaitAt(address, condition, deadline, [&] {
    return TaskWait{.kind = kind, .what = std::string(what)};
  });
}

WaitResult Scheduler::AwaitAt(const void* address, Condition condition,
                              Nanos deadline, Purpose purpose) {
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
    watchdog_.set_deadline(Later(watchdog_.deadline(), duration));
  }
  Sleep(duration);
}

void Scheduler::Wake(Task& task) {
  if (!task.waiting()) return;
  task.Cancel();
  task.state = Task::State::kRunnable;
  runnable_.push_back(&task);
}

WaitResult Scheduler::Wait(Nanos deadline, const Purpose& purpose) {
  Task& task = *current_;
  assert(task.waiting() && can_wait());
  task.polls = 0;
  if (core_.captures_tasks()) NoteWhereItWaits(task, deadline);
  const bool alone = first_runnable_ == runnable_.size() && awaiting_.empty();
  if (alone && deadline < events_.next_time() &&
      deadline <= overseen_until_.value_or(watchdog_.deadline()) &&
      watchdog_.steps_left() > 0) {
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

void Scheduler::NoteWhereItWaits(Task& task, Nanos deadline) {
  const bool near_limit = watchdog_.deadline() - now_ < kLastWaitsTime ||
                          watchdog_.steps_left() < kLastWaitsSteps;
  if (!near_limit && deadline <= watchdog_.deadline()) {
    task.stack = 0;
    return;
  }
  const uint32_t stack = core_.CaptureStack();
  if (!near_limit ||
      stacks::IsEarlierInLoop(core_.stacks().addresses(stack),
                              core_.stacks().addresses(task.stack))) {
    task.stack = stack;
  }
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
    if (watchdog_.steps_left() <= 0) Hang(HangCause::kStepLimit);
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
      if (overseen_until_ && next_time > *overseen_until_) {
        outside_->result =
            next_time == kNever ? WaitResult::kHang : WaitResult::kDeadline;
        if (next_time != kNever) now_ = *overseen_until_;
        Wake(*outside_);
      } else if (next_time == kNever) {
        Hang(HangCause::kDeadlock);
      } else if (next_time > watchdog_.deadline()) {
        Hang(HangCause::kTimeLimit);
      } else {
        assert(next_time >= now_);
        now_ = next_time;
      }
    }
  }
}

void Scheduler::FireDueEvents() {
  while (events_.next_time() <= now_) {
    events_.Pop().Fire();
    watchdog_.CountSteps(1);
    if (watchdog_.steps_left() == 0) return;
  }
}

bool Scheduler::AnyoneCanRun() const {
  return first_runnable_ < runnable_.size() ||
         std::ranges::any_of(
             awaiting_,
             [](const Task* task) {
               return task->waiting() && (*task->condition)();
             });
}

bool Scheduler::WakeSatisfied() {
  for (Task* task : awaiting_) {
    if (task->waiting() && (*task->condition)()) Wake(*task);
  }
  return first_runnable_ < runnable_.size();
}

void Scheduler::Hang(HangCause cause) {
  if (cause == HangCause::kTimeLimit) now_ = watchdog_.deadline();
  // Those that hold the run up come first.
  std::vector<const Task*> waiting;
  if (foreground_tasks_ == 0 || !joining_) waiting.push_back(outside_.get());
  for (const bool foreground : {true, false}) {
    for (const auto& [number, task] : tasks_) {
      if (task->state != Task::State::kAbandoned &&
          (task->role == TaskRole::kForeground) == foreground) {
        waiting.push_back(task.get());
      }
    }
  }
  // The others mostly wait because this one does.
  const auto blamed = std::ranges::find_if(waiting, [&](const Task* task) {
    return task->role == TaskRole::kForeground && task->host == suspect_;
  });
  const Task* const cause_of_all =
      blamed == waiting.end() ? waiting.at(0) : *blamed;
  std::vector<HungTask> waiters;
  for (const Task* task : waiting) {
    waiters.push_back(
        {task->purpose != nullptr ? (*task->purpose)() : TaskWait(),
         task->stack, task == cause_of_all});
    waiters.back().wait.task = TaskName(task->name);
  }
  watchdog_.Trip(cause, waiting.at(0)->host, waiters);
  for (const auto& [number, task] : tasks_) AbandonTask(*task);
  outside_->result = WaitResult::kHang;
  Wake(*outside_);
}

}  // namespace faultline::sim
