// What a worker tells its parent about one cell.
#ifndef FAULTLINE_FAULTS_SEARCH_CELL_RESULT_H_
#define FAULTLINE_FAULTS_SEARCH_CELL_RESULT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faults/inject/fault_log.h"
#include "faults/search/choice_log.h"
#include "faults/search/result.h"
#include "faults/search/sites.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

struct CellResult {
  // Not OK if the subject could not run the plan.
  absl::StatusCode error_code = absl::StatusCode::kOk;
  std::string error_message;

  // The worker gives the one that it would be without findings.
  CellOutcome outcome = CellOutcome::kRecovered;
  std::vector<sim::Finding> findings;
  std::string clean_failure;
  FiredCounts fired = {};
  // As in FaultLog, and may be lost if the worker died.
  std::vector<uint64_t> hits;
  std::vector<std::optional<uint64_t>> matches;
  std::vector<Firing> firings;  // Only with a finding.
  SiteListing sites;
  std::string trace;
  std::string doubts;
  size_t choices = 0;  // How many it made; lost if the worker died.
  // With RunOptions::total_sites and no finding: RandomFaultsFor this run, as a
  // plan's text. They are drawn in the worker, which saves sending the sites.
  std::string random_faults;

  // These the parent fills in.
  bool timed_out = false;
  std::set<size_t> known;  // The entries that its findings had.
  size_t failure = 0;  // For kFinding, once counted: see FailureGroups::Add.
  Workload workload;   // With CellBatch::log_choices, even if the worker died.
};

// The bytes mean something only to the same program.
void EncodeCellResult(CellResult& result, std::string& bytes);
std::optional<CellResult> DecodeCellResult(absl::string_view bytes);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_CELL_RESULT_H_
