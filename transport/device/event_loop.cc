#include "transport/device/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <limits>

#include "absl/types/span.h"

namespace faultline::internal {
namespace {

// Bounds how long one Run keeps the data path waiting.
constexpr int kStepsPerRun = 256;
constexpr absl::Duration kThreadRetryPause = absl::Milliseconds(10);
constexpr int64_t kAtOnce = std::numeric_limits<int64_t>::min();

}  // namespace

EventHandler::~EventHandler() {
  if (turn_) loop_.turns_.erase(*turn_);
  if (job_ != 0) loop_.jobs_.erase(job_);
}

void EventHandler::WakeAt(absl::Time time) { loop_.Schedule(*this, time); }

absl::Time EventHandler::Now() const { return loop_.platform_.Now(); }

bool EventHandler::Reached(absl::Time time) {
  if (time <= Now()) return true;
  WakeAt(time);
  return false;
}

void EventHandler::RunBlocking(WorkKind kind, std::function<void()> work) {
  job_ = ++loop_.last_number_;
  loop_.jobs_.emplace(job_, this);
  loop_.pool_->Add(kind, job_, std::move(work));
  loop_.StartThreads();
}

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create(
    Platform& platform, int threads_per_kind) {
  std::unique_ptr<EventLoop> loop(new EventLoop(platform));
  const absl::StatusOr<int> poller = platform.CreatePoller();
  if (!poller.ok()) return poller.status();
  loop->poller_ = *poller;
  const absl::StatusOr<int> timer = platform.CreateAlarm();
  if (!timer.ok()) return timer.status();
  loop->timer_ = *timer;
  const absl::StatusOr<int> alarm = platform.CreateAlarm();
  if (!alarm.ok()) return alarm.status();
  loop->pool_ =
      std::make_shared<BlockingPool>(platform, *alarm, threads_per_kind);
  for (const int fd : {*timer, *alarm}) {
    const absl::Status watched = platform.Watch(*poller, fd, POLLIN);
    if (!watched.ok()) return watched;
  }
  return loop;
}

EventLoop::~EventLoop() {
  assert(turns_.empty() && jobs_.empty() && watchers_.empty());
  // In a forked child, a thread that is not there may hold the pool's lock.
  if (pool_ != nullptr && !inherited()) pool_->DropQueued();
  if (timer_ >= 0) platform_.Close(timer_);
  if (poller_ >= 0) platform_.Close(poller_);
}

absl::Status EventLoop::Watch(int fd, int events, EventHandler& handler) {
  absl::Status watched = platform_.Watch(poller_, fd, events);
  if (watched.ok()) watchers_[fd] = &handler;
  return watched;
}

void EventLoop::Unwatch(int fd) {
  if (watchers_.erase(fd) == 0 || inherited()) return;
  platform_.Watch(poller_, fd, 0).IgnoreError();
}

void EventLoop::Schedule(EventHandler& handler, absl::Time time) {
  if (time == absl::InfiniteFuture()) return;
  const int64_t nanoseconds =
      time == absl::InfinitePast() ? kAtOnce : absl::ToUnixNanos(time);
  if (handler.turn_) {
    if ((*handler.turn_)->first.first <= nanoseconds) return;
    handler.spare_turn_ = turns_.extract(*handler.turn_);
  }
  const EventHandler::Turn turn(nanoseconds, ++last_number_);
  if (handler.spare_turn_.empty()) {
    handler.turn_ = turns_.emplace(turn, &handler).first;
  } else {
    handler.spare_turn_.key() = turn;
    handler.turn_ = turns_.insert(std::move(handler.spare_turn_)).position;
  }
  if (!running_) SetTimer();
}

void EventLoop::SetTimer() {
  absl::Time time = retry_threads_at_;
  if (!turns_.empty()) {
    const int64_t first = turns_.begin()->first.first;
    // One more, since a deadline may have a part of a nanosecond.
    time =
        first == kAtOnce
            ? absl::InfinitePast()
            : std::min(time, absl::FromUnixNanos(first) + absl::Nanoseconds(1));
  }
  if (time == timer_set_to_ || inherited()) return;
  timer_set_to_ = time;
  platform_.SetAlarm(timer_, time);
}

void EventLoop::StartThreads() {
  retry_threads_at_ = pool_->StartThreads()
                          ? absl::InfiniteFuture()
                          : platform_.Now() + kThreadRetryPause;
}

void EventLoop::WakeReadyHandlers() {
  std::array<pollfd, 64> ready;
  const int count = platform_.Ready(poller_, absl::MakeSpan(ready));
  bool jobs_finished = pool_->has_finished();
  for (int i = 0; i < count; ++i) {
    jobs_finished |= ready[i].fd == pool_->alarm();
    const auto watcher = watchers_.find(ready[i].fd);
    if (watcher != watchers_.end()) watcher->second->Wake();
  }
  if (!jobs_finished) return;
  for (const uint64_t job : pool_->TakeFinished()) {
    const auto waiter = jobs_.extract(job);
    if (waiter.empty()) continue;
    waiter.mapped()->job_ = 0;
    waiter.mapped()->Wake();
  }
}

void EventLoop::Run() {
  if (running_ || inherited()) return;
  running_ = true;
  WakeReadyHandlers();
  const absl::Time now = platform_.Now();
  if (retry_threads_at_ <= now) StartThreads();
  const int64_t now_ns = absl::ToUnixNanos(now);
  for (int steps = 0; steps < kStepsPerRun && !turns_.empty(); ++steps) {
    const auto first = turns_.begin();
    if (first->first.first >= now_ns) break;
    EventHandler& handler = *first->second;
    handler.spare_turn_ = turns_.extract(first);
    handler.turn_.reset();
    handler.Step();
  }
  running_ = false;
  SetTimer();
}

}  // namespace faultline::internal
