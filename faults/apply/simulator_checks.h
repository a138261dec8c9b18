// What the simulator adds to the reading of a plan.
#ifndef FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
#define FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_

#include "absl/status/status.h"
#include "faults/plan/parse.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// Makes the parser check `device` and `set` lines against the profiles.
ParseOptions SimulatorChecks();

// Refuses a setting, or a rule with p=, for a device that its host will not
// have. Any other such rule is reported when it has not fired.
absl::Status CheckDeviceNames(const Plan& plan);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
