// Groups the cells that fail, so that one bug is one report.
#ifndef FAULTLINE_FAULTS_SEARCH_FAILURES_H_
#define FAULTLINE_FAULTS_SEARCH_FAILURES_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "faults/search/cell_runner.h"
#include "faults/search/options.h"
#include "faults/search/result.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

class FailureGroups {
 public:
  // Returns the number of the cell's group. A failure that one run of its plan
  // cannot show is not `shrinkable`. `choices` is how many the cell made.
  size_t Add(Plan plan, std::vector<sim::Finding> findings,
             bool shrinkable = true, size_t choices = 0);
  size_t size() const { return groups_.size(); }

  // Shrinks a plan of each group, and joins groups that turn out to have one
  // cause. Puts them in `result`, whose rows must refer to the numbers from
  // Add, and now refer to the failures.
  absl::Status Finish(CellRunner& runner, const SearchOptions& options,
                      SearchResult& result) &&;

 private:
  struct Group {
    Failure failure;
    bool shrinkable = true;
    size_t choices = 0;
  };

  std::vector<Group> groups_;
  std::map<std::string, size_t> by_signature_;
};

// Runs the failure's plan `runs` times, and notes how often it fails alike.
absl::Status CountReplays(CellRunner& runner, size_t runs, Failure& failure);

// The checks of the findings that a search makes by itself.
inline constexpr absl::string_view kUnprovokedCheck = "unprovoked-failure";
inline constexpr absl::string_view kDeterminismCheck = "determinism";

// An `invariant` finding with the first event in which two traces of one plan
// differ; nothing if they are the same. `doubts` is as in RunResult.
std::optional<sim::Finding> CompareTraces(absl::string_view first,
                                          absl::string_view second,
                                          absl::string_view doubts = {});

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_FAILURES_H_
