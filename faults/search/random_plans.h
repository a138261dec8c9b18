// Plans with random faults and a random order.
#ifndef FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
#define FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "faults/inject/fault_log.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/sites.h"
#include "faults/search/sweep.h"

namespace faultline::faults {

// The faults of one kind, for each group of sites that has any. A site is drawn
// first, so that a verb with many errnos is no likelier than one with few.
using FaultsBySite = std::vector<std::vector<SiteFault>>;
using FaultsByKind = std::vector<FaultsBySite>;  // Of those that have any.
FaultsByKind SortByKind(const SiteIndex& index);

// Always the same plan for `seed`, which also chooses its order. No rule that
// it adds to `base` has to fire. `first_faults` are single faults known to lead
// down different paths, each of which is tried in several orders.
Plan RandomPlan(const Plan& base, uint64_t seed, const FaultsByKind& by_kind,
                const std::vector<FirstFault>& first_faults);

// The same for a subject with real threads, whose order is all in its pauses:
// up to three, often after one of `first_faults`. As in PCT, a race that needs
// D threads held back is met by drawing D steps. Nothing if `sites`, of the run
// without faults, has no step.
std::optional<Plan> RandomOrder(const Plan& base, uint64_t seed,
                                const SiteListing& sites,
                                const std::vector<FirstFault>& first_faults,
                                SiteIndex& index);

// Long pauses for two threads of one process: one goes on while the other is
// still held. Threads are drawn before steps, so that a monitor with few steps
// is tried as often as a worker with many. No pair comes twice.
std::vector<FaultPair> RandomPausePairs(const SiteListing& sites,
                                        const Quota& quota, SiteIndex& index);

// Optional rules for a few faults, to add to `workload`, whose run had `sites`.
// Its seed decides which. None only if no site takes a fault.
std::vector<Rule> RandomFaultsFor(const Plan& workload,
                                  const std::vector<SiteTotal>& sites,
                                  const SearchOptions& options);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
