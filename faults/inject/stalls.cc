#include "faults/inject/stalls.h"

#include <fcntl.h>
#include <poll.h>

#include <cerrno>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace faultline::faults {

void Stalls::Wait(Platform& platform, absl::Duration duration,
                  absl::string_view purpose) {
  const absl::Time deadline = platform.Now() + duration;
  const absl::StatusOr<int> alarm = platform.CreateAlarm();
  if (!alarm.ok()) {
    // Out of descriptors: the fault still holds, but cannot be cut short.
    platform.Wait({}, deadline, purpose);
    return;
  }
  std::unique_lock lock(mutex_);
  if (!released_) {
    alarms_.emplace_back(&platform, *alarm);
    lock.unlock();
    pollfd ready = {.fd = *alarm, .events = POLLIN, .revents = 0};
    platform.Wait(absl::MakeSpan(&ready, 1), deadline, purpose);
    lock.lock();
    std::erase(alarms_, std::pair(&platform, *alarm));
  }
  lock.unlock();
  platform.Close(*alarm);
}

void Stalls::ReleaseAll() {
  // Held throughout, so that no waiter closes an alarm before it is set.
  const std::lock_guard lock(mutex_);
  released_ = true;
  for (const auto& [platform, alarm] : alarms_) {
    platform->SetAlarm(alarm, absl::InfinitePast());
  }
}

bool ReadMayBlock(int fd) {
  const int saved_errno = errno;
  const int flags = fcntl(fd, F_GETFL);
  errno = saved_errno;
  return flags >= 0 && (flags & O_NONBLOCK) == 0;
}

}  // namespace faultline::faults
