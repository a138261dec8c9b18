// Plans with random faults and a random order.
#ifndef FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
#define FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_

#include <cstdint>
#include <vector>

#include "faults/inject/fault_log.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/sites.h"

namespace faultline::faults {

// For each kind that has any, its faults at each group of sites.
using FaultsByKind = std::vector<std::vector<SiteFault>>;

class RandomPlans {
 public:
  // `base` and `index` must outlive this. `first_faults` are single faults
  // known to lead down different paths, each of which is tried in several
  // orders.
  RandomPlans(const Plan& base, const SiteIndex& index,
              std::vector<SiteFault> first_faults);

  // Always the same plan for `seed`, which also chooses its order. No rule of
  // it has to fire.
  Plan Make(uint64_t seed) const;

 private:
  const Plan& base_;
  std::vector<SiteFault> first_faults_;
  FaultsByKind by_kind_;
};

// Optional rules for a few faults, to add to `workload`, whose run had `sites`.
// Its seed decides which. None only if no site takes a fault.
std::vector<Rule> RandomFaultsFor(const Plan& workload,
                                  const std::vector<SiteTotal>& sites,
                                  const SearchOptions& options);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
