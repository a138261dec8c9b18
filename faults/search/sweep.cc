#include "faults/search/sweep.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "faults/plan/placement.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {
namespace {

// Keeps the `size` items of lowest cost. Each cost is first stretched by up to
// three times, as `seed` decides, so that ties are spread over all that
// was offered and do not go to the earliest.
template <typename Item>
class Budget {
 public:
  Budget(size_t size, uint64_t seed) : size_(size), stretch_(seed) {}

  void Offer(uint64_t cost, const Item& item) {
    const uint64_t key = cost * (512 + stretch_.Below(1024));
    ++offered_;
    if (kept_.size() == size_) {
      if (size_ == 0 || key >= kept_.rbegin()->first.first) return;
      kept_.erase(std::prev(kept_.end()));
    }
    kept_.emplace(std::pair(key, offered_), item);
  }

  // In the order in which they were offered.
  std::vector<Item> Take() && {
    std::map<uint64_t, Item> by_order;
    for (const auto& [rank, item] : kept_) by_order.emplace(rank.second, item);
    std::vector<Item> items;
    items.reserve(kept_.size());
    for (const auto& [order, item] : by_order) items.push_back(item);
    return items;
  }

 private:
  size_t size_;
  uint64_t offered_ = 0;
  sim::Generator stretch_;
  // By stretched cost, and then by the order of offering.
  std::map<std::pair<uint64_t, uint64_t>, Item> kept_;
};

// How many cells of other kinds a budget gives up for one of this kind. Actions
// on the world are dear because neighbouring steps mostly give the same run.
uint64_t CostOf(FaultKind kind) {
  switch (kind) {
    case FaultKind::kCallError:
    case FaultKind::kCallIgnored:
    case FaultKind::kCompletionError:
    case FaultKind::kEvent:
    case FaultKind::kConnection:
    case FaultKind::kPoint:
    case FaultKind::kPause:
      return 1;
    case FaultKind::kPort:
    case FaultKind::kPartition:
    case FaultKind::kDevice:
    case FaultKind::kHostCrash:
    case FaultKind::kKill:
      return 4;
    default:
      return 2;
  }
}

uint64_t CostOf(const Fault& fault) {
  return CostOf(fault.kind) * (1 + fault.rank);
}

bool Fits(const Fault& fault, const SiteSample& sample) {
  if (fault.only_drawn) return false;
  if (sample.failed && fault.kind == FaultKind::kCompletionLie) return false;
  return fault.effect.accept == 0 || fault.effect.accept < sample.chain_length;
}

struct Candidate {
  SiteFault site_fault;
  uint64_t cost = 0;
  bool first_at_its_site = false;
  bool reserved = false;
};

// The order in which a search that may run out of time tries them.
std::vector<SiteFault> InOrderOfWorth(std::vector<Candidate> chosen) {
  std::ranges::stable_sort(chosen, {}, &Candidate::cost);
  std::map<FaultKind, uint64_t> turns;
  for (Candidate& candidate : chosen) {
    const FaultKind kind = candidate.site_fault.fault->kind;
    candidate.cost =
        candidate.first_at_its_site
            ? 0
            : ++turns[kind] * (kind == FaultKind::kCallError ? 1 : 3);
  }
  std::ranges::stable_sort(chosen, {}, &Candidate::cost);
  std::vector<SiteFault> ordered;
  ordered.reserve(chosen.size());
  for (const Candidate& candidate : chosen) {
    ordered.push_back(candidate.site_fault);
  }
  return ordered;
}

// Shares a third of the quota evenly among the kinds, by reserving the best of
// each. Otherwise the many cheap call errors would take it all.
void ReserveForEachKind(const Quota& quota,
                        std::vector<Candidate>& candidates) {
  std::map<FaultKind, std::vector<Candidate*>> by_kind;
  for (Candidate& candidate : candidates) {
    by_kind[candidate.site_fault.fault->kind].push_back(&candidate);
  }
  if (quota.cells < by_kind.size()) return;
  for (const auto& [kind, members] : by_kind) {
    Budget<Candidate*> best(
        std::max<size_t>(1, quota.cells / 3 / by_kind.size()), quota.seed);
    for (Candidate* member : members) best.Offer(member->cost, member);
    for (Candidate* member : std::move(best).Take()) member->reserved = true;
  }
}

// Errs towards yes: a site does not give every selector.
bool MayMatch(const Rule& rule, const Site& site) {
  const auto agree = [](const auto& a, const auto& b, const auto& any) {
    return a == any || b == any || a == b;
  };
  const Selectors& a = rule.select;
  const Selectors& b = site.rule.select;
  return rule.where == site.rule.where &&
         StageOf(rule, Target::kSimulator) == site.stage &&
         agree(a.host, b.host, "") && agree(a.kind, b.kind, "") &&
         agree(a.name, b.name, "") && agree(a.to, b.to, kAny) &&
         agree(a.queue, b.queue, kAny) && agree(a.opcode, b.opcode, kAny) &&
         agree(a.type, b.type, kAny);
}

// The most matches that `rule` could have on any one host or process.
uint64_t MostMatches(const Rule& rule, const SiteListing& listing) {
  std::map<std::pair<std::string, std::string>, uint64_t> matches;
  uint64_t most = 0;
  for (const LikeSites& like : listing.groups) {
    if (!MayMatch(rule, like.site)) continue;
    const Selectors& party = like.site.rule.select;
    most = std::max(most,
                    matches[{party.host, party.process}] += like.occurrences);
  }
  return most;
}

}  // namespace

bool IsMovable(const Rule& rule) {
  return KindOf(rule).has_value() &&
         rule.schedule == Schedule::Nth(rule.schedule.first);
}

Selection<Position> ChoosePositions(const Plan& plan,
                                    const SiteListing& listing,
                                    const Quota& quota) {
  Budget<Position> chosen(quota.cells, quota.seed);
  uint64_t possible = 0;
  for (size_t i = 0; i < plan.rules.size(); ++i) {
    const Rule& rule = plan.rules[i];
    const uint64_t matches = IsMovable(rule) ? MostMatches(rule, listing) : 0;
    for (uint64_t nth = 1; nth <= matches; ++nth) {
      if (nth == rule.schedule.first) continue;
      ++possible;
      chosen.Offer(nth == matches ? 1 : nth, {i, nth});
    }
  }
  return {std::move(chosen).Take(), possible};
}

Selection<SiteFault> ChooseSingles(const SiteListing& listing,
                                   const Quota& quota, SiteIndex& index) {
  std::vector<Candidate> candidates;
  uint64_t unsampled = 0;
  std::map<std::string, uint64_t> processes;  // That reach each call site.
  for (const LikeSites& like : listing.groups) {
    SiteGroup& group = index.Add(like);
    group.without_faults = like.last_nth;
    unsampled += (like.listed - like.samples.size()) * group.faults.size();
    if (like.samples.empty() || group.faults.empty()) continue;
    const uint64_t again = processes[group.call_site]++;
    for (size_t i = 0; i < like.samples.size(); ++i) {
      for (const Fault& fault : group.faults) {
        if (!Fits(fault, like.samples[i])) continue;
        const bool fails_it = fault.kind == FaultKind::kCallError ||
                              fault.kind == FaultKind::kCompletionError ||
                              fault.kind == FaultKind::kPoint;
        candidates.push_back(
            {{&group, like.samples[i].nth, &fault},
             CostOf(fault) * (1 + i) * (1 + again),
             fails_it && fault.rank == 0 && i == 0 && again == 0});
      }
    }
  }
  ReserveForEachKind(quota, candidates);
  Budget<Candidate> chosen(quota.cells, quota.seed);
  for (const Candidate& each : candidates) {
    // No stretching of a cost makes up for a factor of 4.
    chosen.Offer(each.reserved            ? 0
                 : each.first_at_its_site ? 1
                                          : 4 * each.cost,
                 each);
  }
  return {InOrderOfWorth(std::move(chosen).Take()),
          candidates.size() + unsampled};
}

std::vector<SiteFault> ChooseFirstFaults(absl::Span<const SiteFault> singles,
                                         absl::Span<const CellOutcome> outcomes,
                                         const Quota& quota) {
  Budget<SiteFault> chosen(quota.cells, quota.seed);
  std::set<std::tuple<const SiteGroup*, uint64_t, FaultKind, bool, CellOutcome>>
      seen;
  for (size_t i = 0; i < singles.size(); ++i) {
    const SiteFault& site_fault = singles[i];
    const Fault& fault = *site_fault.fault;
    if (outcomes[i] == CellOutcome::kFinding ||
        fault.kind == FaultKind::kPause ||
        outcomes[i] == CellOutcome::kNotReached ||
        !seen.emplace(site_fault.group, site_fault.nth, fault.kind,
                      fault.lasting, outcomes[i])
             .second) {
      continue;
    }
    chosen.Offer(CostOf(fault.kind) * (fault.lasting ? 2 : 1), site_fault);
  }
  return std::move(chosen).Take();
}

std::vector<std::vector<SiteFault>> HoldBystanders(
    absl::Span<const SiteFault> failed, const SiteListing& listing,
    SiteIndex& index) {
  std::map<std::pair<const SiteGroup*, uint64_t>, std::vector<SiteFault>>
      pauses;
  for (const LikeSites& like : listing.groups) {
    for (const SiteSample& sample : like.samples) {
      for (const auto& [group, nth] : sample.bystanders) {
        const SiteGroup& step = index.Add(listing.groups[group]);
        if (step.faults.empty()) continue;
        pauses[{&index.Add(like), sample.nth}].push_back(
            {&step, nth, &step.faults.front()});
      }
    }
  }
  std::vector<std::vector<SiteFault>> cells;
  for (const SiteFault& fault : failed) {
    const auto found = pauses.find({fault.group, fault.nth});
    if (found == pauses.end() || fault.fault->lasting) continue;
    std::vector<SiteFault>& cell = cells.emplace_back(1, fault);
    cell.insert(cell.end(), found->second.begin(), found->second.end());
  }
  return cells;
}

Selection<FaultPair> ChoosePairs(absl::Span<const FirstFault> first_faults,
                                 const Quota& quota, SiteIndex& index) {
  Budget<FaultPair> chosen(quota.cells, quota.seed);
  uint64_t possible = 0;
  for (const FirstFault& first : first_faults) {
    for (const LikeSites& like : first.sites.groups) {
      const SiteGroup& group = index.Add(like);
      possible += (like.listed - like.samples.size()) * group.faults.size();
      for (size_t i = 0; i < like.samples.size(); ++i) {
        const SiteSample& sample = like.samples[i];
        const bool is_new = sample.nth > group.without_faults;
        const uint64_t site_cost =
            CostOf(first.site_fault.fault->kind) * (1 + i) * (is_new ? 1 : 4) *
            (2 + std::min<uint64_t>(sample.distance, 14));
        for (const Fault& fault : group.faults) {
          if (!Fits(fault, sample)) continue;
          ++possible;
          chosen.Offer(site_cost * CostOf(fault),
                       {first.site_fault, {&group, sample.nth, &fault}});
        }
      }
    }
  }
  return {std::move(chosen).Take(), possible};
}

}  // namespace faultline::faults
