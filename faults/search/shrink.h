// Turns a plan that fails into a small one that fails the same way.
#ifndef FAULTLINE_FAULTS_SEARCH_SHRINK_H_
#define FAULTLINE_FAULTS_SEARCH_SHRINK_H_

#include <optional>

#include "absl/status/statusor.h"
#include "faults/plan/plan.h"
#include "faults/search/cell_runner.h"
#include "faults/search/options.h"
#include "faults/search/result.h"

namespace faultline::faults {

// `plan` starts with the settings and rules of `fixed`, which stay as they are.
// Nothing if it does not fail. Unless the runs that `limits` allows ran out, no
// rule of the result can be left out, and none depends on chance. The result
// holds the subject's choices, shrunk too unless `fixed` has some.
absl::StatusOr<std::optional<Failure>> ShrinkPlan(CellRunner& runner,
                                                  const Plan& plan,
                                                  const Plan& fixed,
                                                  const SearchOptions& limits);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SHRINK_H_
