#include "faults/search/shrink_workload.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"
#include "faults/plan/format.h"
#include "faults/search/cell_result.h"
#include "faults/search/stable_hash.h"

namespace faultline::faults {
namespace {

// Values below this are each tried, since they tend to name kinds of operation,
// among which there is no order. Above it, the least that fails is bisected.
constexpr uint32_t kSmallValues = 4;
constexpr size_t kLongestLooseChunk = 4;
constexpr uint64_t kOtherOrders = 4;
// How far from its old position a fault is looked for.
constexpr int64_t kNearby = 2;

// Every adopted workload is less than the last, so shrinking ends.
std::tuple<size_t, uint64_t, size_t> ComplexityOf(const Workload& workload) {
  size_t steps = 0;
  uint64_t sum = 0;
  size_t length = 0;
  for (const auto& [host, list] : workload) {
    steps += list.steps.size();
    for (const uint32_t value : list.values) sum += value;
    length += list.values.size();
  }
  return {steps, sum, length};
}

std::vector<uint32_t> Without(std::vector<uint32_t> values, size_t begin,
                              size_t end) {
  const auto at = [&](size_t index) {
    return values.begin() +
           static_cast<ptrdiff_t>(std::min(index, values.size()));
  };
  values.erase(at(begin), at(end));
  return values;
}

// Offers `remove` all of some items, then halves, and so on down to `least` at
// a time. The last go first, since what is before them does not depend on them.
void RemoveInChunks(absl::FunctionRef<size_t()> count, size_t least,
                    absl::FunctionRef<void(size_t begin, size_t end)> remove) {
  for (size_t chunk = count(); chunk >= least;
       chunk = chunk == 1 ? 0 : (std::min(chunk, count()) + 1) / 2) {
    for (size_t end = count(); end > 0; end = std::min(end, count())) {
      const size_t begin = end - std::min(end, chunk);
      remove(begin, end);
      end = begin;
    }
  }
}

// Looks for the least value below `high` that still `fails`.
void Lower(uint32_t high, absl::FunctionRef<bool(uint32_t)> fails) {
  for (uint32_t low = 0; low < high;) {
    const uint32_t value = low < kSmallValues ? low : low + (high - low) / 2;
    if (fails(value)) {
      high = value;
    } else {
      low = value + 1;
    }
  }
}

std::vector<ChoiceList::Step> StepsAt(const ChoiceList& list, size_t depth) {
  std::vector<ChoiceList::Step> steps = list.steps;
  std::erase_if(steps, [&](const auto& step) { return step.depth != depth; });
  return steps;
}

// The indices of what Choose returned, where that was not 0.
std::vector<size_t> NonZeroChoices(const ChoiceList& list) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < list.values.size(); ++i) {
    if (list.values[i] != 0 && !list.by_repeat[i]) indices.push_back(i);
  }
  return indices;
}

// Where what follows from choice `index` may end: at the next choice of a
// Repeat, and at the end of the innermost step around it.
std::pair<size_t, size_t> BoundariesAfter(const ChoiceList& list,
                                          size_t index) {
  size_t next = index + 1;
  while (next < list.values.size() && !list.by_repeat[next]) ++next;
  size_t step_end = next;
  for (const ChoiceList::Step& step : list.steps) {
    if (step.begin < index && index < step.end) step_end = step.end;
  }
  return {next, step_end};
}

// With choice `index` changed, a stretch that ended at `was` ends at `is`, and
// all that follows is read out of place. These put it back.
std::vector<std::vector<uint32_t>> Realigned(std::vector<uint32_t> values,
                                             size_t index, size_t was,
                                             size_t is) {
  if (is == was) return {};
  if (is < was) {
    return {Without(values, is, was),
            Without(values, index + 1, index + 1 + was - is)};
  }
  values.insert(values.begin() + static_cast<ptrdiff_t>(was), is - was, 0);
  return {values};
}

void MoveEarlier(Schedule& schedule, int64_t matches) {
  const uint64_t length = schedule.last - schedule.first;
  schedule.first = static_cast<uint64_t>(
      std::max<int64_t>(static_cast<int64_t>(schedule.first) - matches, 1));
  if (schedule.last != Schedule::kNoEnd)
    schedule.last = schedule.first + length;
}

}  // namespace

void WorkloadShrinker::DropSteps() {
  for (const Effort effort : {Effort::kOnce, Effort::kRetry}) {
    for (const std::string& host : Hosts()) DropStepsOf(host, effort);
  }
}

void WorkloadShrinker::SimplifyValues() {
  for (const std::string& host : Hosts()) {
    ZeroValues(host);
    LowerValues(host, Effort::kOnce);
    LowerEqualValues(host);
    DropLooseValues(host);
  }
}

void WorkloadShrinker::LowerValuesWithRetries() {
  for (const std::string& host : Hosts()) LowerValues(host, Effort::kRetry);
}

std::vector<std::string> WorkloadShrinker::Hosts() const {
  std::vector<std::string> hosts;
  if (!trials_.fixed().choices.empty()) return hosts;
  for (const auto& [host, list] : trials_.result().workload) {
    hosts.push_back(host);
  }
  return hosts;
}

ChoiceList WorkloadShrinker::ListOf(const std::string& host) const {
  const Workload& workload = trials_.result().workload;
  const auto list = workload.find(host);
  // With no run left there is nothing to try, which ends every pass.
  return list == workload.end() || spent() ? ChoiceList() : list->second;
}

void WorkloadShrinker::DropStepsOf(const std::string& host, Effort effort) {
  for (size_t depth = 0; !StepsAt(ListOf(host), depth).empty(); ++depth) {
    RemoveInChunks([&] { return StepsAt(ListOf(host), depth).size(); }, 1,
                   [&](size_t begin, size_t end) {
                     ChoiceList list = ListOf(host);
                     const std::vector<ChoiceList::Step> steps =
                         StepsAt(list, depth);
                     while (end-- > begin) {
                       list.values = Without(std::move(list.values),
                                             steps[end].begin, steps[end].end);
                     }
                     TryValues(host, std::move(list.values), effort);
                   });
  }
}

void WorkloadShrinker::ZeroValues(const std::string& host) {
  // Smaller chunks would cost more than they save LowerValues.
  constexpr size_t kLeast = 4;
  RemoveInChunks([&] { return NonZeroChoices(ListOf(host)).size(); }, kLeast,
                 [&](size_t begin, size_t end) {
                   ChoiceList list = ListOf(host);
                   const std::vector<size_t> indices = NonZeroChoices(list);
                   while (end-- > begin) list.values[indices[end]] = 0;
                   TryValues(host, std::move(list.values), Effort::kOnce);
                 });
}

void WorkloadShrinker::DropLooseValues(const std::string& host) {
  for (size_t chunk = kLongestLooseChunk; chunk > 0; --chunk) {
    for (size_t end = ListOf(host).values.size(); end >= chunk; --end) {
      const ChoiceList list = ListOf(host);
      const size_t begin = end - chunk;
      if (end > list.values.size() || list.values[begin] == 0 ||
          list.by_repeat[begin] || BoundariesAfter(list, begin).first < end) {
        continue;
      }
      TryValues(host, Without(list.values, begin, end), Effort::kOnce);
    }
  }
}

void WorkloadShrinker::LowerValues(const std::string& host, Effort effort) {
  for (size_t index = 0;; ++index) {
    const ChoiceList list = ListOf(host);
    if (index >= list.values.size()) return;
    if (list.by_repeat[index]) continue;
    Lower(list.values[index],
          [&](uint32_t value) { return TryValue(host, index, value, effort); });
  }
}

// Steps that name the same object, each by a choice of its own, can only turn
// to another together. Such choices tend to have the same place in their steps.
void WorkloadShrinker::LowerEqualValues(const std::string& host) {
  const ChoiceList list = ListOf(host);
  std::map<std::pair<uint32_t, size_t>, std::vector<size_t>> groups;
  size_t place = 0;
  for (size_t i = 0; i < list.values.size(); ++i) {
    place = list.by_repeat[i] ? 0 : place + 1;
    if (place == 0) continue;
    groups[{list.values[i], place}].push_back(i);
    groups[{list.values[i], 0}].push_back(i);  // Wherever they are.
  }
  for (const auto& group : groups) {
    if (group.second.size() < 2) continue;
    Lower(group.first.first, [&](uint32_t value) {
      Values values = ListOf(host).values;
      for (const size_t index : group.second) {
        if (index >= values.size() || values[index] <= value) return false;
        values[index] = value;
      }
      return TryValues(host, std::move(values), Effort::kOnce);
    });
  }
}

bool WorkloadShrinker::TryValue(const std::string& host, size_t index,
                                uint32_t value, Effort effort) {
  const ChoiceList list = ListOf(host);
  if (index >= list.values.size()) return false;
  Values values = list.values;
  values[index] = value;
  Workload made;
  if (TryValues(host, values, effort, &made)) return true;
  if (index >= made[host].values.size()) return false;
  const auto was = BoundariesAfter(list, index);
  const auto is = BoundariesAfter(made[host], index);
  for (const auto& [from, to] :
       {std::pair(was.first, is.first), std::pair(was.second, is.second)}) {
    for (Values& realigned : Realigned(values, index, from, to)) {
      if (TryValues(host, std::move(realigned), effort)) return true;
    }
  }
  return false;
}

bool WorkloadShrinker::TryValues(const std::string& host, Values values,
                                 Effort effort, Workload* made) {
  Plan candidate = trials_.best();
  while (!values.empty() && values.back() == 0) values.pop_back();
  candidate.choices[host] = std::move(values);
  return TryPlan(candidate, made) ||
         (effort == Effort::kRetry &&
          (TryMovedFaults(candidate) || TryOtherOrders(candidate)));
}

bool WorkloadShrinker::TryPlan(const Plan& candidate, Workload* made) {
  if (spent() || !tried_.insert(StableHash(FormatPlan(candidate))).second) {
    return false;
  }
  std::vector<CellResult> results = trials_.Run({candidate});
  if (results.empty()) return false;
  CellResult& result = results.front();
  if (trials_.FailsAlike(result) &&
      ComplexityOf(result.workload) < ComplexityOf(trials_.result().workload)) {
    trials_.Adopt(candidate, std::move(result));
    return true;
  }
  if (made != nullptr) *made = std::move(result.workload);
  return false;
}

// If all the matches that a rule has lost came before the one that it hit, that
// one is earlier by as many. Otherwise it is somewhere between.
bool WorkloadShrinker::TryMovedFaults(const Plan& candidate) {
  const std::vector<size_t> movable = MovableRules();
  if (movable.empty()) return false;
  const Matches before = CountMatches(trials_.best());
  const Matches after = CountMatches(candidate);
  Plan all_moved = candidate;
  std::vector<Plan> one_moved;
  for (const size_t rule : movable) {
    int64_t lost = kNearby;
    if (before[rule].has_value() && after[rule].has_value()) {
      lost = static_cast<int64_t>(*before[rule] - *after[rule]);
    }
    MoveEarlier(all_moved.rules[rule].schedule, lost);
    for (int64_t by = 1; by <= std::min(lost, kNearby); ++by) {
      one_moved.push_back(candidate);
      MoveEarlier(one_moved.back().rules[rule].schedule, by);
    }
  }
  return TryPlan(all_moved) ||
         std::any_of(one_moved.begin(), one_moved.end(),
                     [&](const Plan& plan) { return TryPlan(plan); });
}

bool WorkloadShrinker::TryOtherOrders(Plan candidate) {
  if (candidate.seed == trials_.fixed().seed) return false;
  for (uint64_t seed = 1; seed <= kOtherOrders; ++seed) {
    candidate.seed = seed;
    if (TryPlan(candidate)) return true;
  }
  return false;
}

std::vector<size_t> WorkloadShrinker::MovableRules() const {
  const std::vector<Rule>& rules = trials_.best().rules;
  std::vector<size_t> movable;
  for (size_t i = trials_.fixed().rules.size(); i < rules.size(); ++i) {
    if (!rules[i].expect && rules[i].schedule.kind == Schedule::Kind::kRange) {
      movable.push_back(i);
    }
  }
  return movable;
}

WorkloadShrinker::Matches WorkloadShrinker::CountMatches(Plan plan) {
  for (const size_t rule : MovableRules()) {
    plan.rules[rule].schedule = Schedule::Nth(Schedule::kNoEnd - 1);
  }
  const auto [entry, is_new] =
      matches_.try_emplace(StableHash(FormatPlan(plan)));
  if (is_new && !spent()) {
    for (CellResult& result : trials_.Run({plan})) {
      entry->second = std::move(result.matches);
    }
  }
  entry->second.resize(plan.rules.size());
  return entry->second;
}

}  // namespace faultline::faults
