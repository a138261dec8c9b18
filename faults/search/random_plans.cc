#include "faults/search/random_plans.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "transport/verbs/verb_traits.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {
namespace {

constexpr uint32_t kMostFaults = 5;
constexpr uint32_t kMostPauses = 3;
constexpr uint32_t kLongestBurst = 8;
// When few pairs of steps are left, most draws bring an earlier one.
constexpr size_t kDrawsForEachPair = 16;
constexpr double kChances[] = {0.02, 0.1, 0.3};
// Within the retry budget of an RC QP, and beyond it.
constexpr absl::Duration kSpells[] = {absl::Milliseconds(10), absl::Seconds(2)};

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

// Now and then makes the plan's last rule, if that lasts, pass after a while,
// or ties it to a thing. It draws nothing from the plan's own stream.
void VaryLasting(const Site& site, Plan& plan) {
  Rule& rule = plan.rules.back();
  if (rule.where == Noun::kAt || !rule.schedule.is_permanent()) return;
  sim::Generator random(~plan.seed.value_or(0) + plan.rules.size());
  const uint32_t style = random.Below(4);
  // Nobody can tell a destroy that will be refused for long from one that
  // always will, so what a program then leaves behind would be no bug.
  if (style == 0 && !(rule.where.noun == Noun::kVerb &&
                      internal::IsDestroy(rule.where.verb))) {
    rule.name = UnusedMomentName(plan);
    rule.select.until = {rule.name, PickFrom(kSpells, random)};
  } else if (style == 1 && !TieToParticulars(site.particulars, rule) &&
             (site.circumstances & kCarriesAddress) != 0) {
    rule.select.peer = site.peer;
    rule.schedule = {};
  }
}

// Listing the faults of every site would cost as much as the run that draws a
// few. Each stage has its own share, so that calls do not crowd out the rest.
void IndexSample(const std::vector<SiteTotal>& sites, sim::Generator& random,
                 SiteIndex& index) {
  constexpr size_t kCallGroups = 24;
  constexpr size_t kOtherGroups = 6;
  std::vector<const SiteTotal*> left;
  left.reserve(sites.size());
  for (const SiteTotal& total : sites) left.push_back(&total);
  std::map<FaultStage, size_t> taken;
  for (; !left.empty(); left.pop_back()) {
    std::swap(left[random.Below(static_cast<uint32_t>(left.size()))],
              left.back());
    const auto& [site, occurrences] = *left.back();
    const FaultStage stage = site.stage;
    if (taken[stage] <
            (stage == FaultStage::kCall ? kCallGroups : kOtherGroups) &&
        !index.Add({.site = site, .occurrences = occurrences}).faults.empty()) {
      ++taken[stage];
    }
  }
}

// A few faults from a few kinds. With every kind in every run, the harsh ones
// would end each run before the mild ones could add up.
void AddRandomFaults(const FaultsByKind& by_kind, uint32_t most,
                     sim::Generator& random, Plan& plan) {
  std::vector<const FaultsBySite*> kinds(1 + random.Below(3));
  for (auto& kind : kinds) kind = &PickFrom(by_kind, random);
  for (uint32_t left = 1 + random.Below(most); left > 0; --left) {
    SiteFault site_fault =
        PickFrom(PickFrom(*PickFrom(kinds, random), random), random);
    site_fault.nth = 1 + random.Below(static_cast<uint32_t>(std::min<uint64_t>(
                             site_fault.group->last_nth, UINT32_MAX)));
    site_fault.AddTo(plan);
    plan.rules.back().effect.if_possible = site_fault.fault->conditional;
    Spread(random, plan.rules.back());
    VaryLasting(site_fault.group->site, plan);
  }
}

// The long pause at each sampled step of each thread.
using PausesByThread = std::vector<std::vector<SiteFault>>;

std::vector<PausesByThread> ThreadedProcesses(const SiteListing& sites,
                                              SiteIndex& index) {
  std::map<std::pair<std::string, std::string>,
           std::map<int, std::vector<SiteFault>>>
      pauses;
  for (const LikeSites& like : sites.groups) {
    if (like.site.stage != FaultStage::kStep) continue;
    const SiteGroup& step = index.Add(like);
    if (step.faults.empty()) continue;
    const Selectors& select = like.site.rule.select;
    for (const SiteSample& sample : like.samples) {
      pauses[{select.host, select.process}][select.thread].push_back(
          {&step, sample.nth, &step.faults.front()});
    }
  }
  std::vector<PausesByThread> processes;
  for (auto& [process, threads] : pauses) {
    if (threads.size() < 2) continue;
    PausesByThread& by_thread = processes.emplace_back();
    for (auto& [thread, steps] : threads) by_thread.push_back(std::move(steps));
  }
  return processes;
}

}  // namespace

FaultsByKind SortByKind(const SiteIndex& index) {
  FaultsByKind by_kind(kFaultKindCount);
  for (const SiteGroup& group : index.groups()) {
    for (const Fault& fault : group.faults) {
      FaultsBySite& sites = by_kind[static_cast<size_t>(fault.kind)];
      if (sites.empty() || sites.back()[0].group != &group)
        sites.emplace_back();
      sites.back().push_back({&group, 0, &fault});
    }
  }
  std::erase_if(by_kind, [](const auto& faults) { return faults.empty(); });
  return by_kind;
}

Plan RandomPlan(const Plan& base, uint64_t seed, const FaultsByKind& by_kind,
                const std::vector<FirstFault>& first_faults) {
  Plan plan = base;
  plan.seed = seed;
  // Not the stream from which the world draws the order.
  sim::Generator random(sim::Generator(seed).Next());
  const uint32_t style = random.Below(8);
  if (style == 0 || by_kind.empty()) return plan;  // Only the order varies.
  if (style <= 3 && !first_faults.empty()) {
    PickFrom(first_faults, random).site_fault.AddTo(plan);
  } else {
    AddRandomFaults(by_kind, kMostFaults, random, plan);
  }
  for (size_t i = base.rules.size(); i < plan.rules.size(); ++i) {
    plan.rules[i].optional = true;
  }
  return plan;
}

std::optional<Plan> RandomOrder(const Plan& base, uint64_t seed,
                                const SiteListing& sites,
                                const std::vector<FirstFault>& first_faults,
                                SiteIndex& index) {
  const auto steps_in = [&index](const SiteListing& listing) {
    std::vector<const LikeSites*> steps;
    for (const LikeSites& like : listing.groups) {
      if (like.site.stage == FaultStage::kStep && like.listed != 0 &&
          !index.Add(like).faults.empty()) {
        steps.push_back(&like);
      }
    }
    return steps;
  };
  std::vector<const LikeSites*> steps = steps_in(sites);
  if (steps.empty()) return std::nullopt;
  Plan plan = base;
  sim::Generator random(sim::Generator(seed).Next());
  // Every single pause without a fault has had its turn.
  uint32_t pauses = 2 + random.Below(kMostPauses - 1);
  if (!first_faults.empty() && random.Below(3) != 0) {
    const FirstFault& first = PickFrom(first_faults, random);
    first.site_fault.AddTo(plan);
    if (auto later = steps_in(first.sites); !later.empty()) steps = later;
    pauses = 1 + random.Below(kMostPauses);
  }
  for (; pauses > 0; --pauses) {
    const LikeSites& like = *PickFrom(steps, random);
    const SiteGroup& group = index.Add(like);
    const uint64_t nth =
        random.Below(2) == 0
            ? PickFrom(like.samples, random).nth
            : like.occurrences -
                  random.Below(static_cast<uint32_t>(like.listed));
    SiteFault{&group, nth, &PickFrom(group.faults, random)}.AddTo(plan);
    plan.rules.back().optional = true;
  }
  return plan;
}

std::vector<FaultPair> RandomPausePairs(const SiteListing& sites,
                                        const Quota& quota, SiteIndex& index) {
  const std::vector<PausesByThread> processes = ThreadedProcesses(sites, index);
  size_t possible = 0;
  for (const PausesByThread& threads : processes) {
    size_t earlier = 0;
    for (const std::vector<SiteFault>& steps : threads) {
      possible += earlier * steps.size();
      earlier += steps.size();
    }
  }
  const size_t wanted = std::min(quota.cells, possible);
  std::vector<FaultPair> pairs;
  sim::Generator random(quota.seed);
  std::set<std::pair<const SiteFault*, const SiteFault*>> drawn;
  for (size_t draws = 0;
       pairs.size() < wanted && draws < kDrawsForEachPair * wanted; ++draws) {
    const PausesByThread& threads = PickFrom(processes, random);
    const auto count = static_cast<uint32_t>(threads.size());
    const uint32_t one = random.Below(count);
    const uint32_t other = (one + 1 + random.Below(count - 1)) % count;
    const SiteFault& first = PickFrom(threads[std::min(one, other)], random);
    const SiteFault& second = PickFrom(threads[std::max(one, other)], random);
    if (drawn.emplace(&first, &second).second) pairs.push_back({first, second});
  }
  return pairs;
}

std::vector<Rule> RandomFaultsFor(const Plan& workload,
                                  const std::vector<SiteTotal>& sites,
                                  const SearchOptions& options) {
  sim::Generator random(sim::Generator(workload.seed.value_or(0)).Next());
  SiteIndex index(options);
  IndexSample(sites, random, index);
  const FaultsByKind by_kind = SortByKind(index);
  if (by_kind.empty()) return {};
  Plan plan = workload;
  AddRandomFaults(by_kind, random.Below(4) == 0 ? 1 : kMostFaults, random,
                  plan);
  std::vector<Rule> rules(
      plan.rules.begin() + static_cast<ptrdiff_t>(workload.rules.size()),
      plan.rules.end());
  for (Rule& rule : rules) rule.optional = true;
  return rules;
}

}  // namespace faultline::faults
