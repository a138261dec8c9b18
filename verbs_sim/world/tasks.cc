// The scheduler's tasks, from Spawn to their end.
#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/world/core.h"
#include "verbs_sim/world/scheduler.h"
#include "verbs_sim/world/task.h"

namespace faultline::sim {
namespace {

// A NIC may still write to a buffer on the stack of a task that has ended. Its
// stack is kept from other tasks for a while, so that they are not corrupted.
constexpr size_t kEndedTasksKept = 16;

constexpr Nanos kTimeForArrivals = 200 * kMicrosecond;
constexpr Nanos kTimeForThreads = 60 * kSecond;

thread_local Scheduler* scheduler_of_thread = nullptr;

}  // namespace

Scheduler::Scheduler(Core& core)
    : core_(core),
      waits_barred_(core.options().external_clock ? 1 : 0),
      outside_(
          std::make_unique<Task>(*this, kNoHost, TaskRole::kBackground, 0)),
      current_(outside_.get()) {
  InternName("the main thread");
  outside_->state = Task::State::kRunning;
  outside_->fiber.emplace();
  RenewLimits();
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
  auto task = std::make_unique<Task>(
      *this, host, role,
      InternName(absl::StrCat(core_.HostName(host), "/", name)));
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
         Block(kNever, "the tasks to end") == WaitResult::kWoken) {
  }
  joining_ = false;
  return !hung_;
}

void Scheduler::Settle() {
  const Nanos time_limit = std::exchange(time_limit_, kNever);
  // A deadline would itself be an event, so the condition watches the clock.
  const Nanos start = now_;
  const auto settled = [&] {
    if (first_runnable_ < runnable_.size()) return false;
    return events_.next_time() - start >
           (threads_ > 0 ? kTimeForThreads : kTimeForArrivals);
  };
  Await(settled, kNever, "the world to settle");
  time_limit_ = time_limit + std::min(now_ - start, kNever - time_limit);
}

void Scheduler::Shutdown() {
  ++waits_barred_;
  // A closure's destructor may add tasks and actions; both loops reach them.
  for (const auto& [number, task] : tasks_) {
    AbandonTask(*task);
    task->body = nullptr;
  }
  for (size_t i = 0; i < actions_.size(); ++i) {
    actions_[i]->Cancel();
    actions_[i]->closure = nullptr;
  }
}

}  // namespace faultline::sim
