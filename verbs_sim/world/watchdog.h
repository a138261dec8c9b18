// The limits of a run, and the finding that it has hung.
#ifndef FAULTLINE_VERBS_SIM_WORLD_WATCHDOG_H_
#define FAULTLINE_VERBS_SIM_WORLD_WATCHDOG_H_

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

class Core;

enum class HangCause : uint8_t { kDeadlock, kTimeLimit, kStepLimit };

// The start of a `hang`, to which the caller adds the waits. The limits are
// only for its message.
Finding HangFinding(HangCause cause, absl::Duration time_limit,
                    int64_t step_limit = 0);

struct HungTask {
  TaskWait wait;
  uint32_t stack = 0;  // As in Origin.
  bool is_cause = false;
};

class Watchdog {
 public:
  explicit Watchdog(Core& core) : core_(core) { Renew(0); }

  Nanos deadline() const { return deadline_; }
  void set_deadline(Nanos deadline) { deadline_ = deadline; }
  void CountSteps(int steps) { steps_left_ -= steps; }
  int64_t steps_left() const { return steps_left_; }
  bool tripped() const { return tripped_; }

  // Reports the first hang, and renews the limits for the code outside the
  // tasks. If that keeps hanging, ends the process.
  void Trip(HangCause cause, HostId host, const std::vector<HungTask>& waiters);

 private:
  void Renew(Nanos now);

  Core& core_;
  Nanos deadline_ = kNever;
  int64_t steps_left_ = 0;
  bool tripped_ = false;
  int patience_used_ = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_WATCHDOG_H_
