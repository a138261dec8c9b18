// The clock and sleeping, on virtual time for code that is in a world.
#include "absl/time/clock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "absl/base/attributes.h"
#include "absl/time/time.h"
#include "verbs_sim/os/stand_ins/binding.h"
#include "verbs_sim/os/stand_ins/original.h"
#include "verbs_sim/os/stand_ins/timespec.h"

namespace faultline::sim {
namespace {

// What the clocks read at the start of a run: 2030, and a day since boot.
constexpr Nanos kCalendarAtStart = 1'893'456'000 * kSecond;
constexpr Nanos kUptimeAtStart = 86'400 * kSecond;

bool IsCalendar(clockid_t clock) {
  return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
}

bool IsSimulated(clockid_t clock) {
  return IsCalendar(clock) || clock == CLOCK_MONOTONIC ||
         clock == CLOCK_MONOTONIC_RAW || clock == CLOCK_MONOTONIC_COARSE ||
         clock == CLOCK_BOOTTIME;
}

Nanos ReadRealClock(clockid_t clock) {
  timespec time = {};
  FAULTLINE_ORIGINAL(clock_gettime)(clock, &time);
  return NanosOf(time);
}

Nanos ReadingAtStart(const Core& core, clockid_t clock) {
  if (!IsDefaultWorld(core)) {
    return IsCalendar(clock) ? kCalendarAtStart : kUptimeAtStart;
  }
  // The program may have read the real clocks before its first verb.
  static const Nanos calendar = ReadRealClock(CLOCK_REALTIME);
  static const Nanos uptime = ReadRealClock(CLOCK_MONOTONIC);
  return IsCalendar(clock) ? calendar : uptime;
}

timespec ReadCalendar() {
  timespec time = {};
  clock_gettime(CLOCK_REALTIME, &time);
  return time;
}

// False if the caller is on real time.
bool SleepVirtually(Nanos duration) {
  Core* const core = CoreOfCaller();
  if (core == nullptr) return false;
  Scheduler& scheduler = core->scheduler();
  if (duration == 0) {
    scheduler.Idle(scheduler.current_host(), WaitKind::kAnything);
  } else {
    scheduler.Sleep(duration);
  }
  return true;
}

bool IsValid(const timespec* time) {
  return time != nullptr && time->tv_sec >= 0 && time->tv_nsec >= 0 &&
         time->tv_nsec < kSecond;
}

}  // namespace

extern "C" {

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  Core* const core = IsSimulated(clock) ? CoreOfCaller() : nullptr;
  if (core == nullptr) return FAULTLINE_ORIGINAL(clock_gettime)(clock, time);
  core->scheduler().CountPoll(core->scheduler().current_host(),
                              WaitKind::kClock);
  const Nanos reading = Later(ReadingAtStart(*core, clock), core->now());
  *time = {reading / kSecond, reading % kSecond};
  return 0;
}

int gettimeofday(timeval* time, void* zone) noexcept {
  if (CoreOfCaller() == nullptr)
    return FAULTLINE_ORIGINAL(gettimeofday)(time, zone);
  const timespec now = ReadCalendar();
  *time = {now.tv_sec, now.tv_nsec / kMicrosecond};
  return 0;
}

time_t time(time_t* copy) noexcept {
  const time_t now = ReadCalendar().tv_sec;
  if (copy != nullptr) *copy = now;
  return now;
}

int nanosleep(const timespec* duration, timespec* left) {
  if (IsValid(duration) && SleepVirtually(NanosOf(*duration))) return 0;
  return FAULTLINE_ORIGINAL(nanosleep)(duration, left);
}

int clock_nanosleep(clockid_t clock, int flags, const timespec* time,
                    timespec* left) {
  if (IsSimulated(clock) && IsValid(time) &&
      SleepVirtually((flags & TIMER_ABSTIME) != 0 ? DeadlineOf(0, clock, *time)
                                                  : NanosOf(*time))) {
    return 0;
  }
  return FAULTLINE_ORIGINAL(clock_nanosleep)(clock, flags, time, left);
}

int usleep(useconds_t duration) {
  if (SleepVirtually(duration * kMicrosecond)) return 0;
  return FAULTLINE_ORIGINAL(usleep)(duration);
}

unsigned int sleep(unsigned int duration) {
  if (SleepVirtually(duration * kSecond)) return 0;
  return FAULTLINE_ORIGINAL(sleep)(duration);
}

// LeakSanitizer calls this with the allocator locked, so it must not dlsym.
int sched_yield() noexcept {
  return SleepVirtually(0) ? 0 : static_cast<int>(syscall(SYS_sched_yield));
}

}  // extern "C"
}  // namespace faultline::sim

// An old abseil's extrapolates from the cycle counter. This weak definition
// comes before a shared abseil's, and gives way to a static one's.
ABSL_ATTRIBUTE_WEAK absl::Time absl::Now() {
  return absl::TimeFromTimespec(faultline::sim::ReadCalendar());
}
