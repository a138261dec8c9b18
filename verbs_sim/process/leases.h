// Spares a thread that only ticks and polls the traps that could change
// nothing. A run takes the same course, at the same virtual times, with or
// without them.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_LEASES_H_
#define FAULTLINE_VERBS_SIM_PROCESS_LEASES_H_

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/turns.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::sim {

class Leases {
 public:
  Leases(Turns& turns, Waits& waits, Steps& steps, remote::SharedState& shared)
      : turns_(turns), waits_(waits), steps_(steps), shared_(shared) {}

  // Call just before its turn, unless somebody must see each of its steps.
  void Grant(RealThread& thread);
  // Call from its proxy after each turn. Does the accounts of the calls that it
  // has answered itself, and lets their time pass.
  void Collect(RealThread& thread);

 private:
  void GrantTime(RealThread& thread);
  void CollectTime(RealThread& thread);
  bool MayWakeUnseen(const RealThread& holder) const;

  Turns& turns_;
  Waits& waits_;
  Steps& steps_;
  remote::SharedState& shared_;
  bool granted_time_ = false;
  bool granted_poll_ = false;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_LEASES_H_
