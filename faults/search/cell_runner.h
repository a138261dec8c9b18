// Runs batches of plans on a subject, in worker processes.
#ifndef FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_
#define FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "faults/plan/plan.h"
#include "faults/search/cell_result.h"
#include "faults/search/choice_log.h"
#include "faults/search/journal.h"
#include "faults/search/options.h"
#include "faults/search/subject.h"

namespace faultline::faults {

// Makes the plan of cell `index` of a batch. Called in the workers too, so it
// must give the same plan each time.
using PlanMaker = absl::FunctionRef<Plan(size_t index)>;

struct CellBatch {
  size_t cells = 0;
  // Without `stacks`, a cell that fails inside its worker is run again with.
  RunOptions run = {};
  bool one_worker = false;
  bool log_choices = false;  // Fill in CellResult::workload. For a few cells.
  // A cell is kNotReached unless some fault that it adds to the base fires.
  bool needs_a_fault = false;
  // These cells explore: the journal keeps them, and their failures are news.
  bool explores = false;
};

class CellRunner {
 public:
  // Both must outlive the runner.
  CellRunner(Subject& subject, const SearchOptions& options)
      : subject_(subject), options_(options) {}

  // The results in order, without known findings; only the first few if the
  // deadline comes. A worker's death is its cell's finding.
  absl::StatusOr<std::vector<CellResult>> Run(const CellBatch& batch,
                                              PlanMaker plan_of);

  // No cell starts after it; nor, once a failure has been seen, in the
  // `reserve` before it.
  void SetDeadline(absl::Time deadline,
                   absl::Duration reserve = absl::ZeroDuration()) {
    deadline_ = deadline;
    reserve_ = reserve;
  }
  bool OutOfTime() const;

  void UseJournal(Journal journal) { journal_ = std::move(journal); }
  uint64_t resumed() const { return resumed_; }  // Cells that it has spared.

  // What SearchOptions::progress is told. Run adds its cells to `done`.
  SearchProgress& progress() { return progress_; }
  void BeginPhase(absl::string_view phase, uint64_t total) {
    progress_ = {phase, 0, total, progress_.failures};
  }

 private:
  using OnResult = absl::FunctionRef<void(size_t cell, CellResult result)>;

  absl::Status RunInWorkers(const CellBatch& batch,
                            const std::vector<size_t>& cells, PlanMaker plan_of,
                            OnResult on_result);
  CellResult Summarize(const Plan& plan, const CellBatch& batch,
                       absl::StatusOr<RunResult> ran) const;
  // Takes out the findings that do not count. Only `for_good` lets the list of
  // known ones learn.
  void Judge(const Plan& plan, CellResult& result, bool for_good) const;
  void Announce(const Plan& plan, CellResult result);

  Subject& subject_;
  const SearchOptions& options_;
  SearchProgress progress_;
  std::set<std::string> announced_;  // Signatures.
  absl::Time deadline_ = absl::InfiniteFuture();
  absl::Duration reserve_;
  std::optional<Journal> journal_;
  uint64_t resumed_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_CELL_RUNNER_H_
