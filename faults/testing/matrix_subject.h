// A matrix's scenario as something to search.
#ifndef FAULTLINE_FAULTS_TESTING_MATRIX_SUBJECT_H_
#define FAULTLINE_FAULTS_TESTING_MATRIX_SUBJECT_H_

#include "absl/status/statusor.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/subject.h"
#include "faults/testing/matrix.h"
#include "transport/verbs/trace_event.h"

namespace faultline::faults {

// For a plan that somebody chose, as opposed to one that a search made up.
struct ReplayOptions {
  bool rules_must_fire = false;
  bool enforce_expectations = false;
  bool capture_stacks = false;
  TraceSink* trace = nullptr;  // Used unless RunOptions asks for the text.
};

class MatrixSubject final : public Subject {
 public:
  // Fails if the matrix's own plan is wrong. `matrix` must outlive the result.
  static absl::StatusOr<MatrixSubject> Create(const Matrix& matrix,
                                              const ReplayOptions& replay = {});

  // `plan` with whatever it lacks of the matrix's own.
  Plan Complete(const Plan& plan) const;

  // `defaults`, with its base completed and what the matrix overrides.
  SearchOptions Configure(SearchOptions defaults) const;

  // Runs a completed plan in this process.
  absl::StatusOr<RunResult> Run(const Plan& plan,
                                const RunOptions& options) override;

 private:
  MatrixSubject(const Matrix& matrix, Plan own, const ReplayOptions& replay);

  const Matrix* matrix_;
  Plan own_;
  ReplayOptions replay_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_MATRIX_SUBJECT_H_
