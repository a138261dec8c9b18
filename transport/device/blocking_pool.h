// Bounded threads for calls that may block, or never return.
#ifndef FAULTLINE_TRANSPORT_DEVICE_BLOCKING_POOL_H_
#define FAULTLINE_TRANSPORT_DEVICE_BLOCKING_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "transport/platform/platform.h"

namespace faultline::internal {

// Each kind has its own threads, so destroys that hang cannot stop connects.
enum class WorkKind : uint8_t { kSetUp, kTeardown };

// A thread starts when there is work, and ends when there is none. Each shares
// ownership of the pool, since it may outlive the context. All methods are for
// the context's owner.
class BlockingPool : public std::enable_shared_from_this<BlockingPool> {
 public:
  // Takes over `alarm`, and sets it off whenever a job has finished.
  BlockingPool(Platform& platform, int alarm, int threads_per_kind)
      : platform_(platform), alarm_(alarm), limit_(threads_per_kind) {}
  ~BlockingPool() { platform_.Close(alarm_); }

  int alarm() const { return alarm_; }

  // `work` must own all that it touches. Call StartThreads next.
  void Add(WorkKind kind, uint64_t job, std::function<void()> work);
  // False if a job lacks a thread that the system refused: call again later.
  bool StartThreads();
  // Runs the jobs that lack a thread on this one, and so may block.
  void ServeHere();
  // Forgets the jobs that have not started.
  void DropQueued();

  bool has_finished() const {
    return has_finished_.load(std::memory_order_relaxed);
  }
  // Also clears the alarm.
  std::vector<uint64_t> TakeFinished();

 private:
  struct Job {
    uint64_t id;
    std::function<void()> work;
  };
  struct Queue {
    std::deque<Job> jobs;
    int threads = 0;
    int busy_threads = 0;
  };

  bool ReserveThread(Queue& queue);
  void Serve(Queue& queue);

  Platform& platform_;
  const int alarm_;
  const int limit_;
  std::atomic<bool> has_finished_{false};
  // Never held across a job or a call to the platform.
  std::mutex mutex_;
  std::array<Queue, 2> queues_;
  std::vector<uint64_t> finished_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_BLOCKING_POOL_H_
