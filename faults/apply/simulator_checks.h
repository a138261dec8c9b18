// What the simulator adds to the reading of a plan.
#ifndef FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
#define FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_

#include "faults/plan/parse.h"

namespace faultline::faults {

// Makes the parser check `device` and `set` lines against the profiles.
ParseOptions SimulatorChecks();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_SIMULATOR_CHECKS_H_
