// Between the C library's times and the simulator's.
#ifndef FAULTLINE_VERBS_SIM_OS_STAND_INS_TIMESPEC_H_
#define FAULTLINE_VERBS_SIM_OS_STAND_INS_TIMESPEC_H_

#include <ctime>

#include "verbs_sim/world/types.h"

namespace faultline::sim {

// Saturates.
inline Nanos NanosOf(const timespec& time) {
  if (time.tv_sec >= kNever / kSecond - 1) return kNever;
  return time.tv_sec < 0 ? 0 : time.tv_sec * kSecond + time.tv_nsec;
}

// The virtual time at which `clock`, real or stood in for, will read `time`.
inline Nanos DeadlineOf(Nanos now, clockid_t clock, const timespec& time) {
  timespec reading = {};
  clock_gettime(clock, &reading);
  const Nanos target = NanosOf(time);
  return target == kNever ? kNever : Later(now, target - NanosOf(reading));
}

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_STAND_INS_TIMESPEC_H_
