// Futexes, and so every mutex, condition variable, semaphore and join. The
// kernel's own never see a waiter.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_FUTEXES_H_
#define FAULTLINE_VERBS_SIM_PROCESS_FUTEXES_H_

#include <cstdint>
#include <list>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/waits.h"

namespace faultline::sim {

class Futexes {
 public:
  Futexes(Waits& waits, Steps& steps) : waits_(waits), steps_(steps) {}

  Answer Call(RealThread& thread);
  // Call when a thread has died. The kernel has then cleared the word that its
  // joiner waits on, and marked the robust mutexes that it held.
  void WakeChanged();

 private:
  struct Waiter {
    RealThread* thread;
    uint32_t value;
    uint32_t bitset;
    bool woken = false;
  };

  Waits::Result Wait(RealThread& thread, uint32_t value, uint32_t bitset,
                     Nanos deadline);
  int Wake(const RealThread& thread, int count, uint32_t bitset);
  Answer WaitWhileEqual(RealThread& thread, uint32_t bitset, Nanos deadline);
  Answer LockPi(RealThread& thread, Nanos deadline);

  Waits& waits_;
  Steps& steps_;
  std::list<Waiter> waiters_;  // First come, first served.
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_FUTEXES_H_
