// Looks for the smallest plans that break a subject.
//
// Both functions fork, so the process must have no other threads.
#ifndef FAULTLINE_FAULTS_SEARCH_SEARCH_H_
#define FAULTLINE_FAULTS_SEARCH_SEARCH_H_

#include <optional>

#include "absl/status/statusor.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/result.h"
#include "faults/search/subject.h"

namespace faultline::faults {

// Runs `options.base` to list the sites, then single faults, pairs and random
// runs, and shrinks each distinct failure. If the first run has a finding, or
// gives up with no fault to blame, that is the only failure, unless the subject
// makes choices: other workloads are then still tried. The result does not
// depend on the number of workers.
absl::StatusOr<SearchResult> Search(Subject& subject,
                                    const SearchOptions& options);

// The smallest plan found that fails as `plan` does; nothing if `plan` does not
// fail. Reads only `workers`, `progress`, `replays` and the limits on
// shrinking.
absl::StatusOr<std::optional<Failure>> Shrink(Subject& subject,
                                              const Plan& plan,
                                              const SearchOptions& options);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SEARCH_H_
