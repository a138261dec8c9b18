#include "verbs_sim/process/waits.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "verbs_sim/remote/time_lease.h"

namespace faultline::sim {
namespace {

constexpr Nanos kForEver = Nanos{366} * 24 * 3600 * kSecond;

constexpr Nanos kShortestIdle = 200;
constexpr Nanos kShortIdle = 8 * kMicrosecond;
constexpr Nanos kLongIdle = 10 * kMillisecond;
constexpr Nanos kLongIdleFactor = 8;
constexpr Nanos kStretchShare = 64;

// A loop that counts its sleeps or polls gets this many at their true length.
constexpr int64_t kExactTicks = 100'000;
constexpr int64_t kExactRetries = 1000;
// A thread's deadline is waited for, however far, unless this many like it have
// passed in vain.
constexpr int64_t kWaitsOfATicker = 100;

int MagnitudeOf(Nanos time) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(time)));
}

TaskWait NoPurpose() { return {}; }

}  // namespace

std::optional<Nanos> ToNanos(const std::optional<timespec>& time) {
  if (!time || time->tv_sec < 0 || time->tv_nsec < 0 ||
      time->tv_nsec >= kSecond) {
    return std::nullopt;
  }
  if (time->tv_sec >= kNever / kSecond) return kNever;
  return time->tv_sec * kSecond + time->tv_nsec;
}

Nanos Waits::After(Nanos timeout) const {
  return timeout > kForEver ? kNever : Later(now(), timeout);
}

Waits::Result Waits::Await(RealThread& thread, Condition ready, Nanos deadline,
                           TaskWait wait) {
  bool is_ready = false;
  const auto over = [&] {
    is_ready = !thread.dead() && ready();
    return is_ready || thread.dead() || thread.interrupted;
  };
  if (!over() && deadline > now()) {
    thread.polls = 0;
    thread.wait = std::move(wait);
    const Nanos timeout = deadline == kNever ? kNever : deadline - now();
    thread.timeout = timeout;
    scheduler_.Await(over, Stretch(deadline), NoPurpose);
    thread.timeout = kNever;
    if (!over()) NoteTimeouts(thread, timeout);
  }
  if (is_ready) return kReady;
  return thread.dead() || thread.interrupted ? kInterrupted : kTimedOut;
}

void Waits::Spend(RealThread& thread, Nanos time) {
  const Nanos end = now() + time;
  while (!thread.dead() && now() < end) scheduler_.Block(end, NoPurpose);
}

void Waits::Pause(RealThread& thread, Nanos time) {
  thread.paused = true;
  ++paused_;
  thread.wait = {.kind = WaitKind::kNamed, .what = "the end of its pause"};
  thread.timeout = time;
  scheduler_.Await([&] { return thread.dead() || thread.process.exiting; },
                   Later(now(), time), NoPurpose);
  thread.timeout = kNever;
  NoteTimeouts(thread, time);
  thread.paused = false;
  --paused_;
}

void Waits::Poll(RealThread& thread, TaskWait wait) {
  if (thread.polls == 0 || thread.polling_since < scheduler_.last_news()) {
    thread.polls = 0;
    thread.polling_since = now();
  }
  AwaitNews(thread, ++thread.polls * remote::kPollGrowthNanos, std::move(wait));
}

void Waits::Idle(RealThread& thread, TaskWait wait, int share) {
  if (thread.polls == 0) thread.polling_since = now();
  thread.polls = 1;
  const Nanos quiet =
      now() - std::max(thread.polling_since, scheduler_.last_news());
  const Nanos time = std::max({std::clamp(quiet, kShortestIdle, kShortIdle),
                               std::min(quiet / share, kLongIdle),
                               quiet / (share * kLongIdleFactor)});
  AwaitNews(thread, time, std::move(wait));
}

void Waits::Retry(RealThread& thread) {
  const Nanos quiet = quiet_time();
  if (++retries_ > kExactRetries) Spend(thread, quiet / kStretchShare);
}

void Waits::AwaitNews(RealThread& thread, Nanos time, TaskWait wait) {
  NoteTicks();
  // A loop's clock says least about what it waits for.
  if (wait.kind != WaitKind::kClock || thread.wait.kind == WaitKind::kTurn) {
    thread.wait = std::move(wait);
  }
  thread.wait.polls = thread.wait.kind != WaitKind::kEmptyCqs;
  const Nanos news = scheduler_.last_news();
  scheduler_.Await(
      [&] {
        return scheduler_.last_news() != news || thread.dead() ||
               thread.interrupted;
      },
      Stretch(now() + time), NoPurpose);
}

Nanos Waits::quiet_time() {
  if (const uint64_t progress = progress_(); progress != progress_seen_) {
    progress_seen_ = progress;
    quiet_since_ = now();
    retries_ = ticks_ = 0;
    timeouts_.clear();
  }
  return now() - quiet_since_;
}

void Waits::NoteTicks(int64_t count) {
  quiet_time();
  ticks_ += count;
}

void Waits::NoteTimeouts(RealThread& thread, Nanos timeout, int64_t count) {
  NoteTicks(count);
  int64_t& alike = timeouts_[{&thread, MagnitudeOf(timeout)}];
  // A long wait of a new kind was for something, and that is now over.
  if (alike == 0 && timeout >= kLongWait) quiet_since_ = now();
  alike += count;
}

int64_t Waits::exact_ticks_left() {
  quiet_time();
  return kExactTicks - 1 - ticks_;
}

Nanos Waits::Stretch(Nanos deadline) {
  const Nanos quiet = quiet_time();
  if (ticks_ < kExactTicks) return deadline;
  return std::max(deadline, now() + quiet / kStretchShare);
}

bool Waits::HasStalled(const std::vector<RealThread*>& threads) {
  if (quiet_time() < kStallTime) return false;
  // Where each tick is a new process, as in a script, no thread has many.
  const bool many_tickers = std::ssize(timeouts_) >= kWaitsOfATicker;
  return std::ranges::all_of(threads, [&](const RealThread* thread) {
    const auto alike = timeouts_.find({thread, MagnitudeOf(thread->timeout)});
    return thread->timeout == kNever ||
           (alike != timeouts_.end() && alike->second >= kWaitsOfATicker) ||
           (many_tickers && thread->timeout < kLongWait);
  });
}

}  // namespace faultline::sim
