#include "faults/search/failures.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/plan/format.h"
#include "faults/search/catalog.h"
#include "faults/search/shrink.h"
#include "faults/search/signature.h"

namespace faultline::faults {
namespace {

// The first frame of the call that got the finding's first fault.
std::optional<stacks::Frame> PlaceOfFault(const sim::Finding& finding) {
  const auto fault = std::ranges::find(
      finding.stacks, sim::FindingStack::Use::kFault, &sim::FindingStack::use);
  if (fault == finding.stacks.end()) return std::nullopt;
  return PlaceOf({.stacks = {*fault}});
}

// Equal for failures that have one cause, though their signatures differ.
std::string CauseOf(const Failure& failure) {
  const sim::Finding& finding = failure.findings.front();
  const std::optional<stacks::Frame> fault = PlaceOfFault(finding);
  if (const std::vector<KeyStack> keys = KeyStacksOf(finding); !keys.empty()) {
    // A function that mishandles its own call has one bug, whoever calls it.
    const stacks::Frame& place = keys.front().frames.front();
    const bool own_call = keys.size() == 1 && fault &&
                          !place.function.empty() &&
                          fault->function == place.function;
    return own_call ? absl::StrCat(sim::FindingKindName(finding.kind), " ",
                                   place.Place(), " ", fault->Place())
                    : SignatureOf(failure.findings);
  }
  // Its kind, its workload, and where its faults strike, on whichever host.
  std::string cause(sim::FindingKindName(failure.findings.front().kind));
  cause += FormatPlan({.choices = failure.plan.choices});
  if (fault) cause += fault->Place();
  for (const Rule& rule : failure.plan.rules) {
    const std::optional<FaultKind> kind = KindOf(rule);
    if (!kind.has_value()) continue;
    Selectors select = rule.select;
    select.host.clear();
    absl::StrAppend(&cause, ";", NameOf(*kind), " ", FormatWhere(rule.where),
                    " ", FormatSelectors(rule.where, select));
  }
  return cause;
}

void Renumber(const std::vector<size_t>& numbers,
              std::map<std::string, FaultCounts>& faults) {
  for (auto& [label, fault] : faults) {
    std::vector<size_t>& failures = fault.failures;
    for (size_t& failure : failures) failure = numbers[failure];
    std::ranges::sort(failures);
    failures.erase(std::ranges::unique(failures).begin(), failures.end());
  }
}

absl::string_view TakeLine(absl::string_view& text) {
  const absl::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

}  // namespace

size_t FailureGroups::Add(Plan plan, std::vector<sim::Finding> findings,
                          bool shrinkable, size_t choices) {
  const auto [entry, is_new] =
      by_signature_.emplace(SignatureOf(findings), groups_.size());
  if (is_new) groups_.push_back({.shrinkable = shrinkable});
  assert(!findings.empty());
  Group& group = groups_[entry->second];
  Failure& failure = group.failure;
  if (const auto place = PlaceOfFault(findings.front());
      place && plan.rules.size() == 1) {
    failure.triggers.insert(place->ToString());
  }
  // Shrinking only takes away, so it starts from the simplest plan seen.
  const bool comparable = choices != 0 || plan.seed == failure.plan.seed;
  // A fault that can really happen makes the better report.
  const bool misbehaves = NeedsMisbehaviour(plan);
  const bool simpler =
      misbehaves != NeedsMisbehaviour(failure.plan)
          ? !misbehaves
          : comparable &&
                std::pair(plan.rules.size(), choices) <
                    std::pair(failure.plan.rules.size(), group.choices);
  if (is_new || (simpler && group.shrinkable == shrinkable)) {
    group.choices = choices;
    failure.plan = std::move(plan);
    failure.findings = std::move(findings);
  }
  ++failure.cells;
  return entry->second;
}

absl::Status FailureGroups::Finish(CellRunner& runner,
                                   const SearchOptions& options,
                                   SearchResult& result) && {
  std::vector<size_t> numbers;
  std::map<std::string, size_t> by_cause;
  for (auto& [failure, shrinkable, choices] : groups_) {
    if (shrinkable) {
      absl::StatusOr<std::optional<Failure>> shrunk =
          ShrinkPlan(runner, failure.plan, options.base, options);
      if (!shrunk.ok()) return shrunk.status();
      failure.out_of_time = !shrunk->has_value() && runner.OutOfTime();
      failure.reproduced = shrunk->has_value() || failure.out_of_time;
      if (shrunk->has_value()) {
        failure.plan = std::move((*shrunk)->plan);
        failure.findings = std::move((*shrunk)->findings);
      }
    }
    const auto [entry, is_new] = by_cause.emplace(
        shrinkable && failure.reproduced ? CauseOf(failure)
                                         : SignatureOf(failure.findings),
        result.failures.size());
    numbers.push_back(entry->second);
    if (is_new) {
      result.failures.push_back(std::move(failure));
    } else {
      result.failures[entry->second].cells += failure.cells;
      result.failures[entry->second].triggers.merge(failure.triggers);
    }
  }
  if (options.trace_failures) {
    auto runs = runner.Run({.cells = result.failures.size(),
                            .run = {.trace = true, .stacks = true}},
                           [&](size_t i) { return result.failures[i].plan; });
    if (!runs.ok()) return runs.status();
    for (size_t i = 0; i < runs->size(); ++i) {
      result.failures[i].trace = std::move((*runs)[i].trace);
    }
  }
  for (Failure& failure : result.failures) {
    if (absl::Status status = CountReplays(runner, options.replays, failure);
        !status.ok()) {
      return status;
    }
  }
  for (SiteRow& row : result.rows) {
    Renumber(numbers, row.singles);
    Renumber(numbers, row.pairs);
  }
  return absl::OkStatus();
}

absl::Status CountReplays(CellRunner& runner, size_t runs, Failure& failure) {
  const std::string& check = failure.findings.front().check;
  if (runs == 0 || check == kDeterminismCheck || check == kUnprovokedCheck) {
    return absl::OkStatus();
  }
  const auto results = runner.Run({.cells = runs, .run = {.stacks = true}},
                                  [&](size_t) { return failure.plan; });
  if (!results.ok()) return results.status();
  failure.replays_tried = results->size();
  failure.replays = std::ranges::count(
      *results, SignatureOf(failure.findings),
      [](const CellResult& run) { return SignatureOf(run.findings); });
  return absl::OkStatus();
}

std::optional<sim::Finding> CompareTraces(absl::string_view first,
                                          absl::string_view second,
                                          absl::string_view doubts) {
  if (doubts.empty()) {
    doubts =
        "Look for a real clock, library randomness, iteration in address or "
        "hash order, or global state (which needs process_per_cell).";
  }
  for (size_t number = 1; !first.empty() || !second.empty(); ++number) {
    const absl::string_view one = TakeLine(first);
    const absl::string_view other = TakeLine(second);
    if (one == other) continue;
    constexpr absl::string_view kEnded = "(the run had ended)";
    return sim::Finding{
        .kind = sim::FindingKind::kInvariant,
        .message = absl::StrCat(
            "the scenario is not deterministic: two runs of one plan differ "
            "at line ",
            number, " of the trace\n  one:   ", one.empty() ? kEnded : one,
            "\n  other: ", other.empty() ? kEnded : other, "\n  ", doubts),
        .check = std::string(kDeterminismCheck)};
  }
  return std::nullopt;
}

}  // namespace faultline::faults
