// Chooses the single faults and the pairs that a search runs.
#ifndef FAULTLINE_FAULTS_SEARCH_SWEEP_H_
#define FAULTLINE_FAULTS_SEARCH_SWEEP_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "faults/search/result.h"
#include "faults/search/sites.h"

namespace faultline::faults {

struct FaultPair {
  SiteFault first;
  SiteFault second;
};

struct Quota {
  size_t cells = 0;
  uint64_t seed = 0;  // Chooses among those that are about as promising.
};

template <typename Cell>
struct Selection {
  std::vector<Cell> cells;
  uint64_t possible = 0;  // With no budget, and no sampling of like sites.
};

// Every fault at every sampled site of the run without faults, as far as the
// quota goes; even a small one has some of each kind. One fault for each call
// site comes first, and then the kinds take turns. Adds the sites to `index`.
Selection<SiteFault> ChooseSingles(const SiteListing& listing,
                                   const Quota& quota, SiteIndex& index);

// Whether `rule` injects a fault at one numbered match.
bool IsMovable(const Rule& rule);

// Rule `rule` of a plan, at another of its matches.
struct Position {
  size_t rule = 0;
  uint64_t nth = 0;
};

// The other positions of each movable rule, among the sites of a run without
// them. Beyond the quota, the last and the earliest are preferred.
Selection<Position> ChoosePositions(const Plan& plan,
                                    const SiteListing& listing,
                                    const Quota& quota);

// The singles that are worth following with a second fault. Those that differ
// only in their errno or status, and ended alike, count as one.
std::vector<SiteFault> ChooseFirstFaults(absl::Span<const SiteFault> singles,
                                         absl::Span<const CellOutcome> outcomes,
                                         const Quota& quota);

// A failed call starts a teardown, which races with whatever the other threads
// are doing. For each of `failed` in a process that has others: that fault, and
// then a pause for each of those where it was last seen in `listing`.
std::vector<std::vector<SiteFault>> HoldBystanders(
    absl::Span<const SiteFault> failed, const SiteListing& listing,
    SiteIndex& index);

// A single fault, and the sites that came after it.
struct FirstFault {
  SiteFault site_fault;
  SiteListing sites;
};

// Prefers second faults on the paths that the first one opened: soon after it,
// and at sites that the run without faults never reached. Adds the sites to
// `index`.
Selection<FaultPair> ChoosePairs(absl::Span<const FirstFault> first_faults,
                                 const Quota& quota, SiteIndex& index);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SWEEP_H_
