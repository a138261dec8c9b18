// Runs one cell in the calling process, where a debugger can follow it.
#ifndef FAULTLINE_FAULTS_TESTING_REPLAY_H_
#define FAULTLINE_FAULTS_TESTING_REPLAY_H_

#include "absl/status/statusor.h"
#include "faults/plan/plan.h"
#include "faults/testing/matrix.h"
#include "faults/testing/matrix_flags.h"
#include "transport/verbs/trace_event.h"

namespace faultline::faults {

// Prints the plan and the outcome, and the findings on standard error. Returns
// whether there were none.
absl::StatusOr<bool> ReplayPlan(const Matrix& matrix, const Plan& given,
                                TraceSink* trace = nullptr,
                                bool enforce_expectations = false);

// The same for the matrix, plan and trace file that `flags` name.
absl::StatusOr<bool> ReplayCell(const MatrixFlags& flags);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_REPLAY_H_
