#include "transport/device/blocking_pool.h"

#include <cassert>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace faultline::internal {

void BlockingPool::Add(WorkKind kind, uint64_t job,
                       std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  queues_[static_cast<size_t>(kind)].jobs.push_back({job, std::move(work)});
}

bool BlockingPool::ReserveThread(Queue& queue) {
  const std::lock_guard lock(mutex_);
  assert(queue.busy_threads <= queue.threads);
  // A busy thread may never come back, so no job counts on one.
  const auto free_threads =
      static_cast<size_t>(queue.threads - queue.busy_threads);
  if (queue.threads >= limit_ || queue.jobs.size() <= free_threads) {
    return false;
  }
  ++queue.threads;
  return true;
}

bool BlockingPool::StartThreads() {
  for (Queue& queue : queues_) {
    while (ReserveThread(queue)) {
      const absl::Status started = platform_.StartThread(
          &queue == &queues_.front() ? "rdma-set-up" : "rdma-teardown",
          [self = shared_from_this(), &queue] { self->Serve(queue); });
      if (!started.ok()) {
        const std::lock_guard lock(mutex_);
        --queue.threads;
        return false;
      }
    }
  }
  return true;
}

void BlockingPool::ServeHere() {
  for (Queue& queue : queues_) {
    if (ReserveThread(queue)) Serve(queue);
  }
}

void BlockingPool::Serve(Queue& queue) {
  std::unique_lock lock(mutex_);
  while (!queue.jobs.empty()) {
    Job job = std::move(queue.jobs.front());
    queue.jobs.pop_front();
    ++queue.busy_threads;
    lock.unlock();
    job.work();
    job.work = nullptr;

    lock.lock();
    --queue.busy_threads;
    finished_.push_back(job.id);
    const bool announced = has_finished_.exchange(true);
    lock.unlock();
    if (!announced) platform_.SetAlarm(alarm_, absl::InfinitePast());
    lock.lock();
  }
  --queue.threads;
}

void BlockingPool::DropQueued() {
  const std::lock_guard lock(mutex_);
  for (Queue& queue : queues_) queue.jobs.clear();
}

std::vector<uint64_t> BlockingPool::TakeFinished() {
  // In this order, a job that finishes in between is not missed.
  platform_.SetAlarm(alarm_, absl::InfiniteFuture());
  const std::lock_guard lock(mutex_);
  has_finished_ = false;
  return std::exchange(finished_, {});
}

}  // namespace faultline::internal
