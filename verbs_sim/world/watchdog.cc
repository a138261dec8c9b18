#include "verbs_sim/world/watchdog.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

constexpr size_t kMaxWaitsListed = 20;

// Code outside the tasks cannot be abandoned, only told that its wait failed.
// If it goes on waiting regardless, the process has to end. A limit takes far
// longer to reach again than a deadlock, and counts for more.
constexpr int kPatience = 10'000;
constexpr int kCostOfALimit = kPatience / 4;

}  // namespace

Finding HangFinding(HangCause cause, absl::Duration time_limit,
                    int64_t step_limit) {
  switch (cause) {
    case HangCause::kTimeLimit:
      return {.kind = FindingKind::kHang,
              .message =
                  absl::StrCat("the time limit of ",
                               absl::FormatDuration(time_limit), " has passed"),
              .check = "time-limit"};
    case HangCause::kStepLimit:
      return {.kind = FindingKind::kHang,
              .message = absl::StrCat("the limit of ", step_limit,
                                      " steps has passed"),
              .check = "step-limit"};
    default:
      return {.kind = FindingKind::kHang,
              .message = "nothing can make progress",
              .check = "deadlock"};
  }
}

void Watchdog::Renew(Nanos now) {
  const WorldOptions& options = core_.options();
  deadline_ = Later(now, absl::ToInt64Nanoseconds(options.time_limit));
  steps_left_ = options.step_limit > 0 ? options.step_limit
                                       : std::numeric_limits<int64_t>::max();
}

void Watchdog::Trip(HangCause cause, HostId host,
                    const std::vector<HungTask>& waiters) {
  if (!std::exchange(tripped_, true)) {
    Finding hang = HangFinding(cause, core_.options().time_limit,
                               core_.options().step_limit);
    if (host != kNoHost) hang.host = core_.HostName(host);
    for (const auto& [wait, stack, is_cause] : waiters) {
      const bool listed = hang.waits.size() < kMaxWaitsListed;
      hang.waits.push_back(wait);
      if (listed) {
        absl::StrAppend(&hang.message, "\n  ", wait.task, " ", wait.ToString());
      } else if (!is_cause) {
        continue;
      }
      core_.AddStack(
          hang, wait.task + " waits at", {.stack = stack},
          is_cause ? FindingStack::Use::kLines : FindingStack::Use::kShown);
    }
    std::ranges::stable_sort(hang.stacks, std::greater(), &FindingStack::use);
    if (waiters.size() > kMaxWaitsListed) {
      absl::StrAppend(&hang.message, "\n  and ",
                      waiters.size() - kMaxWaitsListed, " more");
    }
    core_.Report(std::move(hang));
  }
  patience_used_ += cause == HangCause::kDeadlock ? 1 : kCostOfALimit;
  if (patience_used_ > kPatience) {
    for (const Finding& finding : core_.findings()) {
      std::fprintf(stderr, "%s\n", finding.ToString().c_str());
    }
    std::fputs(
        "faultline: the main thread goes on waiting after that hang. Code in "
        "a task (World::Run) is stopped without ending the process.\n",
        stderr);
    std::abort();
  }
  Renew(core_.now());
}

}  // namespace faultline::sim
