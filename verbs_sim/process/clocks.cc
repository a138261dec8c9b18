#include "verbs_sim/process/clocks.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace faultline::sim {
namespace {

using remote::kDate;
using remote::kUptime;

constexpr int kSwapsOfACalibration = 4096;

timeval ToTimeval(Nanos time) {
  return {time / kSecond, time % kSecond / kMicrosecond};
}

}  // namespace

// A program that times the counter by a clock reads both together, and takes
// the time between the two for nothing. So that starts a new run of polls.
void Clocks::Poll(RealThread& thread, bool counter) {
  int& swaps = swaps_[&thread];
  if (thread.polls == 0) swaps = 0;
  if (std::exchange(thread.has_read_counter, counter) != counter &&
      ++swaps < kSwapsOfACalibration) {
    thread.polls = std::min<int64_t>(thread.polls, 1);
  }
  waits_.Poll(thread, {.kind = WaitKind::kClock});
}

int64_t Clocks::ReadCounter(RealThread& thread) {
  Poll(thread, /*counter=*/true);
  return (kUptime + waits_.now()) * kCyclesPerNanosecond;
}

Answer Clocks::Read(RealThread& thread) {
  if (thread.call.number == SYS_getcpu) {
    return std::min(thread.PokeIfWanted(0, 0U), thread.PokeIfWanted(1, 0U));
  }
  Poll(thread, /*counter=*/false);
  const Nanos now = waits_.now();
  switch (thread.call.number) {
    case SYS_clock_gettime: {
      const clockid_t clock = thread.int_argument(0);
      if (clock > CLOCK_TAI) return -EINVAL;
      return thread.Poke(thread.argument(1),
                         ToTimespec(StartOfClock(clock) + now));
    }
    case SYS_gettimeofday:
      return std::min(thread.PokeIfWanted(0, ToTimeval(kDate + now)),
                      thread.PokeIfWanted(1, (struct timezone){}));
    case SYS_time: {
      const time_t seconds = (kDate + now) / kSecond;
      return thread.PokeIfWanted(0, seconds) == 0 ? seconds : -EFAULT;
    }
    case SYS_times: {
      const Nanos tick = kSecond / sysconf(_SC_CLK_TCK);
      return thread.PokeIfWanted(0, tms{.tms_utime = now / tick}) == 0
                 ? (kUptime + now) / tick
                 : -EFAULT;
    }
    default:
      return thread.Poke(thread.argument(1),
                         rusage{.ru_utime = ToTimeval(now)});
  }
}

Answer Clocks::Sleep(RealThread& thread) {
  const bool has_clock = thread.call.number == SYS_clock_nanosleep;
  const bool absolute = has_clock && (thread.argument(1) & TIMER_ABSTIME) != 0;
  const size_t first = has_clock ? 2 : 0;
  const std::optional<Nanos> time =
      ToNanos(thread.Peek<timespec>(thread.argument(first)));
  if (!time) return kPassOn;
  thread.last_sleep = absolute ? 0 : *time;
  steps_.Before(thread, "sleep");
  const Nanos deadline = waits_.After(
      absolute ? *time - StartOfClock(thread.int_argument(0)) - waits_.now()
               : *time);
  const Waits::Result result = waits_.Await(
      thread, [] { return false; }, deadline, {.kind = WaitKind::kSleep});
  if (result == Waits::kTimedOut) {
    steps_.After(thread, "sleep");
    return 0;
  }
  if (!absolute) {
    thread.PokeIfWanted(
        first + 1, ToTimespec(std::max<Nanos>(deadline - waits_.now(), 0)));
  }
  return kRestartUnlessHandled;
}

}  // namespace faultline::sim
