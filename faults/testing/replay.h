// Runs one cell in the calling process, where a debugger can follow it.
#ifndef FAULTLINE_FAULTS_TESTING_REPLAY_H_
#define FAULTLINE_FAULTS_TESTING_REPLAY_H_

#include "absl/status/statusor.h"
#include "faults/testing/flags.h"

namespace faultline::faults {

// Prints the plan and the outcome, and the findings on standard error. Returns
// whether there were none.
absl::StatusOr<bool> ReplayCell(const MatrixFlags& flags);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_REPLAY_H_
