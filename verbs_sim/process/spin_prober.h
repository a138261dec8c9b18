// Decides when to ask a thread that keeps its turn whether it spins on memory.
// The thread finds that out itself; see tools/dropin/turns_spin.cc.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_SPIN_PROBER_H_
#define FAULTLINE_VERBS_SIM_PROCESS_SPIN_PROBER_H_

#include <cstdint>
#include <optional>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// For one turn. All its times are real, and none of them changes the run: a
// true spin is the same wherever it is cut.
class SpinProber {
 public:
  // `in_kernel`: the turn starts in a system call that a signal might restart.
  // `others_paused`: a plan holds a thread back, for which this one may wait.
  SpinProber(const RealThread& thread, bool in_kernel, bool others_paused);

  // How long to leave the thread alone before the next Look.
  Nanos interval() const { return interval_; }
  // Call when the thread has been found running.
  void Look();
  // Whether a probe has been sent and not yet taken. It would interrupt the
  // call in which the thread has just been parked.
  bool ProbeIsPending();

 private:
  const RealThread& thread_;
  Nanos next_probe_;  // In CPU time since the first look.
  Nanos interval_;
  std::optional<Nanos> cpu_at_first_look_;
  const Nanos longest_computation_;
  const Nanos longest_backoff_;
  int probes_ = 0;
  bool sent_ = false;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_SPIN_PROBER_H_
