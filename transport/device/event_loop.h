// The control plane's timers, descriptors and blocking calls, behind one
// descriptor.
#ifndef FAULTLINE_TRANSPORT_DEVICE_EVENT_LOOP_H_
#define FAULTLINE_TRANSPORT_DEVICE_EVENT_LOOP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "transport/device/blocking_pool.h"
#include "transport/platform/platform.h"

namespace faultline::internal {

class EventLoop;

// Something with work to do now and then. Whatever happens to it only wakes it,
// and Step then looks at how things stand. So nothing is re-entered, and a
// needless wake is harmless.
class EventHandler {
 public:
  explicit EventHandler(EventLoop& loop) : loop_(loop) {}
  EventHandler(const EventHandler&) = delete;
  EventHandler& operator=(const EventHandler&) = delete;
  virtual ~EventHandler();

  // Asks for one Step, no later than `time`. A Step uses up every request.
  void WakeAt(absl::Time time);
  void Wake() { WakeAt(absl::InfinitePast()); }

 protected:
  absl::Time Now() const;
  // True if `time` has come; otherwise asks to be woken then.
  bool Reached(absl::Time time);

  // Runs `work` on another thread, and wakes this handler when it has returned.
  // One at a time. `work` must own all that it touches, and hold no Resource.
  void RunBlocking(WorkKind kind, std::function<void()> work);
  bool blocked() const { return job_ != 0; }

 private:
  friend class EventLoop;
  // Nanoseconds, then order of asking.
  using Turn = std::pair<int64_t, uint64_t>;

  // May destroy the handler, as the last thing that it does.
  virtual void Step() = 0;

  EventLoop& loop_;
  std::optional<std::map<Turn, EventHandler*>::iterator> turn_;
  std::map<Turn, EventHandler*>::node_type spare_turn_;  // Saves an allocation.
  uint64_t job_ = 0;
};

// For the context's owner only. Must outlive its handlers. In a forked child it
// does nothing, since its descriptors are shared with the parent.
class EventLoop {
 public:
  static absl::StatusOr<std::unique_ptr<EventLoop>> Create(
      Platform& platform, int threads_per_kind);
  ~EventLoop();

  // Readable while Run has work.
  int fd() const { return poller_; }
  absl::Time next_deadline() const {
    return pool_->has_finished() ? absl::InfinitePast() : timer_set_to_;
  }
  void Run();
  // For a caller that may block: does the work for which no thread could start.
  void RunStrandedWork() { pool_->ServeHere(); }

  // Wakes `handler` while `fd` is ready. Unwatch before either goes away.
  absl::Status Watch(int fd, int events, EventHandler& handler);
  void Unwatch(int fd);

  bool inherited() const { return platform_.ProcessGeneration() != process_; }

 private:
  friend class EventHandler;

  explicit EventLoop(Platform& platform)
      : platform_(platform), process_(platform.ProcessGeneration()) {}

  void Schedule(EventHandler& handler, absl::Time time);
  void WakeReadyHandlers();
  void StartThreads();
  void SetTimer();

  Platform& platform_;
  const uint64_t process_;
  int poller_ = -1;
  int timer_ = -1;
  absl::Time timer_set_to_ = absl::InfiniteFuture();
  absl::Time retry_threads_at_ = absl::InfiniteFuture();
  bool running_ = false;
  uint64_t last_number_ = 0;
  std::shared_ptr<BlockingPool> pool_;
  std::map<EventHandler::Turn, EventHandler*> turns_;
  std::map<int, EventHandler*> watchers_;
  std::map<uint64_t, EventHandler*> jobs_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_EVENT_LOOP_H_
