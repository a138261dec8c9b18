// Every clock, and the sleeps, on virtual time.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_CLOCKS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_CLOCKS_H_

#include <cstdint>
#include <ctime>
#include <map>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/remote/time_lease.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// The rate of the time-stamp counter, which /proc/cpuinfo repeats.
inline constexpr int kCyclesPerNanosecond = 2;

using remote::StartOfClock;

class Clocks {
 public:
  Clocks(Waits& waits, Steps& steps) : waits_(waits), steps_(steps) {}

  // For CallFamily::kClock and kSleep.
  Answer Read(RealThread& thread);
  Answer Sleep(RealThread& thread);
  int64_t ReadCounter(RealThread& thread);

 private:
  void Poll(RealThread& thread, bool counter);

  Waits& waits_;
  Steps& steps_;
  // Between the counter and a clock, since each last waited. Never iterated.
  std::map<const RealThread*, int> swaps_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_CLOCKS_H_
