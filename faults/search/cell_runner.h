// Runs batches of plans on a subject, in worker processes.
#ifndef FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_
#define FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "faults/search/cell_result.h"
#include "faults/search/choice_log.h"
#include "faults/search/options.h"
#include "faults/search/subject.h"

namespace faultline::faults {

// Makes the plan of cell `index` of a batch. Called in the workers too, so it
// must give the same plan each time.
using PlanMaker = absl::FunctionRef<Plan(size_t index)>;

struct CellBatch {
  size_t cells = 0;
  RunOptions run = {};
  bool one_worker = false;
  bool log_choices = false;  // Fill in CellResult::workload. For a few cells.
  // A cell is kNotReached unless some fault that it adds to the base fires.
  bool needs_a_fault = false;
};

class CellRunner {
 public:
  // Both must outlive the runner.
  CellRunner(Subject& subject, const SearchOptions& options)
      : subject_(subject), options_(options) {}

  // The results in order. A worker's death is its cell's finding.
  absl::StatusOr<std::vector<CellResult>> Run(const CellBatch& batch,
                                              PlanMaker plan_of);

  // What SearchOptions::progress is told. Run adds its cells to `done`.
  SearchProgress& progress() { return progress_; }
  void BeginPhase(absl::string_view phase, uint64_t total) {
    progress_ = {phase, 0, total, progress_.failures};
  }

 private:
  CellResult RunOne(const Plan& plan, const CellBatch& batch,
                    ChoiceLog* choice_log);

  Subject& subject_;
  const SearchOptions& options_;
  SearchProgress progress_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_
