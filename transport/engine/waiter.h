// The one descriptor that an event loop waits for, and the way to wake it.
#ifndef FAULTLINE_TRANSPORT_ENGINE_WAITER_H_
#define FAULTLINE_TRANSPORT_ENGINE_WAITER_H_

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "transport/platform/platform.h"

namespace faultline::internal {

// Any thread may call Post; the rest is for the context's owner.
class Waiter {
 public:
  explicit Waiter(Platform& platform) : platform_(platform) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter();

  absl::Status Open();
  int fd() const { return poller_; }
  absl::Status Watch(int fd);
  void Unwatch(int fd);
  // Makes fd() readable at `deadline`. False if a function has been posted.
  bool SleepUntil(absl::Time deadline);

  // False after RefusePosts.
  bool Post(absl::AnyInvocable<void()> function);
  void RefusePosts();
  bool has_posted() const { return has_posted_.load(); }
  // Returns how many there were.
  int RunPosted();

 private:
  Platform& platform_;
  int poller_ = -1;
  int alarm_ = -1;
  std::atomic<bool> has_posted_{false};
  std::mutex mutex_;
  std::vector<absl::AnyInvocable<void()>> posted_;  // Guarded by mutex_.
  bool refusing_ = false;                           // Guarded by mutex_.
  std::vector<absl::AnyInvocable<void()>> running_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_ENGINE_WAITER_H_
