// What the scheduler does when the run cannot go on.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "verbs_sim/world/core.h"
#include "verbs_sim/world/scheduler.h"
#include "verbs_sim/world/task.h"

namespace faultline::sim {
namespace {

constexpr size_t kMaxWaitersListed = 20;

// Code outside the tasks cannot be abandoned, only told that its wait failed.
// If it goes on waiting regardless, the process has to end. A limit takes far
// longer to reach again than a deadlock, and counts for more.
constexpr int kPatience = 10'000;
constexpr int kCostOfALimit = kPatience / 4;

}  // namespace

void Scheduler::RenewLimits() {
  const WorldOptions& options = core_.options();
  const Nanos allowed = absl::ToInt64Nanoseconds(options.time_limit);
  time_limit_ = allowed >= kNever - now_ ? kNever : now_ + allowed;
  steps_to_limit_ = options.step_limit > 0
                        ? options.step_limit
                        : std::numeric_limits<int64_t>::max();
}

void Scheduler::Hang(HangCause cause) {
  if (cause == HangCause::kTimeLimit) now_ = time_limit_;
  if (!std::exchange(hung_, true)) ReportHang(cause);
  hangs_survived_ += cause == HangCause::kDeadlock ? 1 : kCostOfALimit;
  if (hangs_survived_ > kPatience) {
    for (const Finding& finding : core_.findings()) {
      std::fprintf(stderr, "%s\n", finding.ToString().c_str());
    }
    std::fputs(
        "faultline: the main thread goes on waiting after that hang. Code in "
        "a task (World::Run) is stopped without ending the process.\n",
        stderr);
    std::abort();
  }
  for (const auto& [number, task] : tasks_) AbandonTask(*task);
  RenewLimits();
  outside_->result = WaitResult::kHang;
  Wake(*outside_);
}

void Scheduler::ReportHang(HangCause cause) {
  Finding finding = {.kind = FindingKind::kHang};
  switch (cause) {
    case HangCause::kDeadlock:
      finding.message = "nothing can make progress";
      break;
    case HangCause::kTimeLimit:
      finding.message = absl::StrCat(
          "the time limit of ",
          absl::FormatDuration(core_.options().time_limit), " has passed");
      break;
    case HangCause::kStepLimit:
      finding.message = absl::StrCat(
          "the limit of ", core_.options().step_limit, " steps has passed");
      break;
  }

  // Those that hold the run up come first.
  std::vector<const Task*> waiters;
  if (foreground_tasks_ == 0 || !joining_) waiters.push_back(outside_.get());
  for (const bool foreground : {true, false}) {
    for (const auto& [number, task] : tasks_) {
      if (task->state != Task::State::kAbandoned &&
          (task->role == TaskRole::kForeground) == foreground) {
        waiters.push_back(task.get());
      }
    }
  }
  if (waiters[0]->host != kNoHost)
    finding.host = core_.HostName(waiters[0]->host);
  for (size_t i = 0; i < waiters.size() && i < kMaxWaitersListed; ++i) {
    const Task& task = *waiters[i];
    absl::StrAppend(&finding.message, "\n  ", TaskName(task.name),
                    " waits for ",
                    task.purpose ? (*task.purpose)() : "its turn");
  }
  if (waiters.size() > kMaxWaitersListed) {
    absl::StrAppend(&finding.message, "\n  and ",
                    waiters.size() - kMaxWaitersListed, " more");
  }
  core_.Report(std::move(finding));
}

}  // namespace faultline::sim
