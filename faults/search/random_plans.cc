#include "faults/search/random_plans.h"

#include <algorithm>
#include <utility>

namespace faultline::faults {
namespace {

constexpr uint32_t kMostFaults = 5;
constexpr uint32_t kLongestBurst = 8;
constexpr double kChances[] = {0.02, 0.1, 0.3};

template <typename Items>
const auto& PickFrom(const Items& items, sim::Generator& random) {
  return items[random.Below(static_cast<uint32_t>(std::size(items)))];
}

// Now and then turns a single hit into a burst, or into a chance at each match.
void Spread(sim::Generator& random, Rule& rule) {
  if (rule.where == Noun::kAt || rule.schedule.is_permanent() ||
      rule.effect.accept != 0) {
    return;
  }
  switch (random.Below(8)) {
    case 0:
      rule.schedule.last += 1 + random.Below(kLongestBurst - 1);
      break;
    case 1:
      rule.schedule = Schedule::Chance(PickFrom(kChances, random));
      break;
    default:
      break;
  }
}

}  // namespace

RandomPlans::RandomPlans(const Plan& base, const SiteIndex& index,
                         std::vector<Shot> openers)
    : base_(base), openers_(std::move(openers)), by_kind_(kFaultKindCount) {
  for (const SiteGroup& group : index.groups()) {
    for (const Fault& fault : group.faults) {
      by_kind_[static_cast<size_t>(fault.kind)].push_back({&group, 0, &fault});
    }
  }
  std::erase_if(by_kind_, [](const auto& shots) { return shots.empty(); });
}

Plan RandomPlans::Make(uint64_t seed) const {
  Plan plan = base_;
  plan.seed = seed;
  // Not the stream from which the world draws the order.
  sim::Generator random(sim::Generator(seed).Next());
  const uint32_t style = random.Below(8);
  if (style == 0 || by_kind_.empty()) return plan;  // Only the order varies.
  if (style <= 3 && !openers_.empty()) {
    PickFrom(openers_, random).AddTo(plan);
  } else {
    AddSwarm(random, plan);
  }
  for (size_t i = base_.rules.size(); i < plan.rules.size(); ++i) {
    plan.rules[i].optional = true;
  }
  return plan;
}

// A few faults from a few kinds. With every kind in every run, the harsh ones
// would end each run before the mild ones could add up.
void RandomPlans::AddSwarm(sim::Generator& random, Plan& plan) const {
  std::vector<const std::vector<Shot>*> kinds(1 + random.Below(3));
  for (auto& kind : kinds) kind = &PickFrom(by_kind_, random);
  for (uint32_t left = 1 + random.Below(kMostFaults); left > 0; --left) {
    Shot shot = PickFrom(*PickFrom(kinds, random), random);
    shot.nth = 1 + random.Below(static_cast<uint32_t>(std::min<uint64_t>(
                       shot.group->occurrences, UINT32_MAX)));
    shot.AddTo(plan);
    Spread(random, plan.rules.back());
  }
}

}  // namespace faultline::faults
