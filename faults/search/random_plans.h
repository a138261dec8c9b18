// Plans with random faults and a random order.
#ifndef FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
#define FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_

#include <cstdint>
#include <vector>

#include "faults/inject/fault_log.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/sites.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {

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

  // Optional rules for a few faults, to add to `workload`, whose run had
  // `sites`. Its seed decides which. None only if no site takes a fault.
  static std::vector<Rule> Aim(const Plan& workload,
                               const std::vector<SiteTotal>& sites,
                               const SearchOptions& options);

 private:
  void AddSwarm(sim::Generator& random, uint32_t most, Plan& plan) const;

  const Plan& base_;
  std::vector<SiteFault> first_faults_;
  // For each kind that has any, its faults at each group of sites.
  std::vector<std::vector<SiteFault>> by_kind_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_RANDOM_PLANS_H_
