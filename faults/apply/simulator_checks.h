// What the simulator adds to the reading of a plan.
#ifndef FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
#define FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_

#include "absl/status/status.h"
#include "faults/plan/parse.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// Makes the parser check `device` and `set` lines against the profiles.
ParseOptions SimulatorChecks();

// Refuses a `set dev=` that names a device which its host will not have.
absl::Status CheckSettingsNameDevices(const Plan& plan);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
