#include "transport/engine/waiter.h"

#include <poll.h>

#include <utility>

#include "absl/status/statusor.h"

namespace faultline::internal {

Waiter::~Waiter() {
  if (alarm_ >= 0) platform_.Close(alarm_);
  if (poller_ >= 0) platform_.Close(poller_);
}

absl::Status Waiter::Open() {
  const absl::StatusOr<int> poller = platform_.CreatePoller();
  if (!poller.ok()) return poller.status();
  poller_ = *poller;
  const absl::StatusOr<int> alarm = platform_.CreateAlarm();
  if (!alarm.ok()) return alarm.status();
  alarm_ = *alarm;
  return Watch(alarm_);
}

absl::Status Waiter::Watch(int fd) {
  return platform_.Watch(poller_, fd, POLLIN);
}

void Waiter::Unwatch(int fd) { platform_.Watch(poller_, fd, 0).IgnoreError(); }

// Post raises the flag and then sets the alarm; this does the reverse. So a
// wake-up that this overwrites has left the flag to be seen.
bool Waiter::SleepUntil(absl::Time deadline) {
  platform_.SetAlarm(alarm_, deadline);
  return !has_posted();
}

bool Waiter::Post(absl::AnyInvocable<void()> function) {
  {
    const std::lock_guard lock(mutex_);
    if (refusing_) return false;
    posted_.push_back(std::move(function));
    if (has_posted_.exchange(true)) return true;
  }
  platform_.SetAlarm(alarm_, absl::InfinitePast());
  return true;
}

void Waiter::RefusePosts() {
  const std::lock_guard lock(mutex_);
  refusing_ = true;
}

int Waiter::RunPosted() {
  {
    const std::lock_guard lock(mutex_);
    running_.swap(posted_);
    has_posted_.store(false);
  }
  for (absl::AnyInvocable<void()>& function : running_) {
    if (function) function();
  }
  const auto count = static_cast<int>(running_.size());
  running_.clear();
  return count;
}

}  // namespace faultline::internal
