// Reads the clock and sleeps without a trap, while the process has a lease.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

#include "tools/dropin/turns.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/time_lease.h"

#ifdef __x86_64__
namespace faultline::dropin {

using sim::remote::kNanosInASecond;
using sim::remote::StartOfClock;

// One thread runs at a time, so they share it.
constinit sim::remote::TimeLease time_lease;

namespace {

constexpr int64_t kNanosInAMicrosecond = 1000;

bool SleepOnLease(int64_t length) {
  if (time_lease.calls_left == 0) return false;
  pthread_testcancel();
  return time_lease.Sleep(length);
}

bool SleepOnLease(const timespec* length) {
  return time_lease.calls_left != 0 && length != nullptr &&
         length->tv_sec == time_lease.sleep_length / kNanosInASecond &&
         length->tv_nsec == time_lease.sleep_length % kNanosInASecond &&
         SleepOnLease(time_lease.sleep_length);
}

}  // namespace

// The vDSO would make these three system calls too.

FAULTLINE_INTERPOSE(int, clock_gettime, (clockid_t clock, timespec* now)) {
  if (clock > CLOCK_TAI || now == nullptr || !time_lease.ReadClock())
    return static_cast<int>(syscall(SYS_clock_gettime, clock, now));
  const int64_t time = StartOfClock(clock) + time_lease.now;
  *now = {time / kNanosInASecond, time % kNanosInASecond};
  return 0;
}

FAULTLINE_INTERPOSE(int, gettimeofday, (timeval * now, void* zone)) {
  if (now == nullptr || zone != nullptr || !time_lease.ReadClock())
    return static_cast<int>(syscall(SYS_gettimeofday, now, zone));
  const int64_t time = sim::remote::kDate + time_lease.now;
  *now = {time / kNanosInASecond,
          time % kNanosInASecond / kNanosInAMicrosecond};
  return 0;
}

FAULTLINE_INTERPOSE(time_t, time, (time_t* now)) {
  if (!time_lease.ReadClock()) return syscall(SYS_time, now);
  const time_t seconds =
      (sim::remote::kDate + time_lease.now) / kNanosInASecond;
  if (now != nullptr) *now = seconds;
  return seconds;
}

FAULTLINE_INTERPOSE(int, nanosleep, (const timespec* length, timespec* left)) {
  return SleepOnLease(length) ? 0 : FAULTLINE_NEXT(nanosleep)(length, left);
}

FAULTLINE_INTERPOSE(int, clock_nanosleep,
                    (clockid_t clock, int flags, const timespec* length,
                     timespec* left)) {
  if (flags == 0 && (clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME) &&
      SleepOnLease(length)) {
    return 0;
  }
  return FAULTLINE_NEXT(clock_nanosleep)(clock, flags, length, left);
}

FAULTLINE_INTERPOSE(int, usleep, (useconds_t length)) {
  return SleepOnLease(length * kNanosInAMicrosecond)
             ? 0
             : FAULTLINE_NEXT(usleep)(length);
}

FAULTLINE_INTERPOSE(unsigned, sleep, (unsigned length)) {
  return SleepOnLease(length * kNanosInASecond) ? 0
                                                : FAULTLINE_NEXT(sleep)(length);
}

// In a signal handler, or after a fork, dlsym is not safe.
__attribute__((constructor)) static void FindSleeps() {
  NextFunction(next_nanosleep, "nanosleep");
  NextFunction(next_clock_nanosleep, "clock_nanosleep");
  NextFunction(next_usleep, "usleep");
  NextFunction(next_sleep, "sleep");
}

}  // namespace faultline::dropin
#endif
