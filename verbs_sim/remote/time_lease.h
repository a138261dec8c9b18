// Virtual time that a thread may spend without calling the supervisor, since
// nothing else can happen in it. This header needs nothing but the C library.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_TIME_LEASE_H_
#define FAULTLINE_VERBS_SIM_REMOTE_TIME_LEASE_H_

#include <cstdint>
#include <ctime>

namespace faultline::sim::remote {

// All in nanoseconds. The Nth poll in a row takes N times the second.
inline constexpr int64_t kSystemCallNanos = 1000;
inline constexpr int64_t kPollGrowthNanos = 25;
inline constexpr int64_t kNanosInASecond = 1'000'000'000;
inline constexpr int64_t kUptime = 1000 * kNanosInASecond;
inline constexpr int64_t kDate = 1'767'225'600 * kNanosInASecond;  // 2026, UTC.

// What `clock` shows at the start of the run.
constexpr int64_t StartOfClock(clockid_t clock) {
  switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_REALTIME_ALARM:
    case CLOCK_TAI:
      return kDate;
    case CLOCK_PROCESS_CPUTIME_ID:
    case CLOCK_THREAD_CPUTIME_ID:
      return 0;
    default:  // Negative ids are CPU clocks too.
      return clock < 0 ? 0 : kUptime;
  }
}

// The supervisor writes it into a process for one turn. Each call takes just
// the time that it would if it were trapped, and is refused if that would pass
// the lease's end.
struct TimeLease {
  bool ReadClock() {
    const int64_t then = now + (polls + 1) * kPollGrowthNanos;
    if (calls_left == 0 || then >= end) return false;
    if (polls++ == 0) polling_since = now;
    ++reads;
    --calls_left;
    now = then;
    return true;
  }
  bool Sleep(int64_t length) {
    const int64_t then = now + kSystemCallNanos + sleep_length;
    if (calls_left == 0 || length != sleep_length || length == 0 || then >= end)
      return false;
    polls = 0;
    last_sleep = now + kSystemCallNanos;
    ++sleeps;
    --calls_left;
    now = then;
    return true;
  }

  int64_t calls_left = 0;
  int64_t now = 0;
  int64_t end = 0;
  int64_t sleep_length = 0;  // The only one that is allowed.
  // As in RealThread.
  int64_t polls = 0;
  int64_t polling_since = 0;
  // What the thread has done with it.
  int64_t reads = 0;
  int64_t sleeps = 0;
  int64_t last_sleep = 0;  // When that began.
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_TIME_LEASE_H_
