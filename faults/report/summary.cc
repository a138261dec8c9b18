#include "faults/report/summary.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "faults/plan/errnos.h"
#include "faults/plan/format.h"
#include "faults/report/text.h"
#include "faults/search/catalog.h"
#include "faults/search/failures.h"
#include "faults/search/signature.h"
#include "transport/verbs/names.h"
#include "verbs_sim/world/core.h"

namespace faultline::faults {
namespace {

constexpr size_t kOtherFindingsShown = 8;

std::string DescribePhase(const PhaseResult& phase, absl::string_view noun) {
  const uint64_t ran = phase.counts.total();
  if (ran >= phase.possible) return absl::StrCat("all ", Counted(ran, noun));
  return absl::StrCat(ran, " of ", Counted(phase.possible, noun));
}

}  // namespace

std::string DescribeSampling(const SearchResult& result) {
  std::vector<std::string> parts;
  if (result.singles.possible != 0 || result.workloads.possible == 0) {
    parts.push_back(DescribePhase(result.singles, "single fault"));
  }
  if (result.positions.possible != 0) {
    parts.push_back(DescribePhase(result.positions, "other position"));
  }
  if (result.held.possible != 0) {
    parts.push_back(absl::StrCat(result.held.possible,
                                 " of them again with other threads held"));
  }
  if (result.pause_pairs.possible != 0) {
    parts.push_back(absl::StrCat(
        Counted(result.pause_pairs.counts.total(), "pair"), " of pauses"));
  }
  if (result.pairs.possible != 0) {
    // Only some first faults are followed, so even "all" would overstate it.
    parts.push_back(absl::StrCat(Counted(result.pairs.counts.total(), "pair"),
                                 " of faults (of ", result.pairs.possible,
                                 " considered)"));
  }
  if (result.workloads.possible != 0) {
    parts.push_back(absl::StrCat(
        Counted(result.workloads.counts.total(), "generated workload"),
        " without faults and ", result.random.counts.total(),
        " of them again with random faults"));
  } else if (result.random.possible != 0) {
    parts.push_back(Counted(result.random.counts.total(), "random run"));
  }
  std::string text =
      absl::StrFormat("Ran %s in %.1fs.", absl::StrJoin(parts, ", "),
                      absl::ToDoubleSeconds(result.elapsed));
  if (result.repeated != 0) {
    absl::StrAppend(&text, " Repeated ", Counted(result.repeated, "cell"),
                    " to compare traces.");
  }
  if (result.resumed != 0) {
    absl::StrAppend(&text, " An earlier search had run ", result.resumed,
                    " of these.");
  }
  if (result.journal_was_outdated) {
    text +=
        " Nothing was resumed: the programs, the flags or the environment "
        "have changed.";
  }
  if (result.out_of_time) text += " The budget ran out.";
  if (result.too_many_sites) {
    text +=
        " Warning: a run reached the limit on fault sites, so no fault was "
        "aimed at its later traffic. Shorten the run to test all of it.";
  }
  return text;
}

std::string DescribeFired(const SearchResult& result) {
  std::vector<std::string> parts;
  for (size_t kind = 0; kind < result.fired.size(); ++kind) {
    if (result.fired[kind] == 0) continue;
    parts.push_back(absl::StrCat(NameOf(static_cast<FaultKind>(kind)), " ",
                                 result.fired[kind]));
  }
  return absl::StrJoin(parts, ", ");
}

std::string DescribeCallSites(const SearchResult& result) {
  const size_t all = result.call_sites.size();
  if (all == 0) return "";
  const size_t failed =
      std::ranges::count_if(result.call_sites, &CallSite::failed);
  return absl::StrFormat("Failed %d of %s (%d%%).", failed,
                         Counted(all, "call site"), 100 * failed / all);
}

std::string Headline(const sim::Finding& finding) {
  const std::optional<stacks::Frame> place = PlaceOf(finding);
  return absl::StrCat(sim::FindingKindName(finding.kind),
                      place ? " in " + place->ToString() : "", ": ",
                      finding.message.substr(0, finding.message.find('\n')));
}

std::vector<std::string> DescribeCauses(const Plan& plan) {
  if (NeedsMisbehaviour(plan)) {
    return {"Only a misbehaving driver gives this fault."};
  }
  std::vector<std::string> lines;
  for (const Rule& rule : plan.rules) {
    const Cause* const cause = FindCause(rule.where, rule.select.queue,
                                         rule.select.opcode, rule.effect);
    if (cause == nullptr || rule.expect) continue;
    const std::string line =
        absl::StrCat("Why ", FormatWhere(rule.where), " can give ",
                     rule.where.is_call() ? kErrnoNames.Name(cause->code)
                                          : kWcStatusNames.Name(cause->code),
                     ": ", cause->source, ".");
    if (cause->habit != Cause::kMisbehaves &&
        std::ranges::count(lines, line) == 0) {
      lines.push_back(line);
    }
  }
  return lines;
}

std::vector<KnownCount> KnownCountsOf(const SearchResult& result,
                                      const ReportOptions& options) {
  std::vector<KnownCount> counts;
  if (options.known == nullptr) return counts;
  for (const KnownFindings::Entry& entry : options.known->entries()) {
    const auto seen = result.known.find(counts.size());
    counts.push_back({&entry, seen == result.known.end() ? 0 : seen->second});
  }
  return counts;
}

std::string DescribeFindings(const Failure& failure) {
  sim::Finding first = failure.findings.front();
  sim::DescribeStacks(first);
  std::string text = first.ToString();
  std::map<std::string, uint64_t> counts = {{SignatureOf({first}), 1}};
  std::vector<std::pair<const sim::Finding*, const uint64_t*>> others;
  for (const sim::Finding& finding :
       absl::MakeSpan(failure.findings).subspan(1)) {
    uint64_t& count = counts[SignatureOf({finding})];
    if (++count == 1) others.emplace_back(&finding, &count);
  }
  if (const uint64_t alike = counts[SignatureOf({first})] - 1; alike != 0) {
    absl::StrAppend(&text, "\n  and ", alike, " more like it");
  }
  for (size_t i = 0; i < std::min(others.size(), kOtherFindingsShown); ++i) {
    const auto [finding, count] = others[i];
    absl::StrAppend(
        &text, "\n  also ", Headline(*finding),
        *count > 1 ? absl::StrCat(" (and ", *count - 1, " like it)") : "");
  }
  if (others.size() > kOtherFindingsShown) {
    absl::StrAppend(
        &text, "\n  and ",
        Counted(others.size() - kOtherFindingsShown, "other finding"));
  }
  // Each may be a bug of its own, or a way to one shared error path.
  if (first.kind == sim::FindingKind::kLeak && failure.triggers.size() > 1) {
    absl::StrAppend(&text,
                    "\n  It is leaked after a fault at any of these:\n    in ",
                    absl::StrJoin(failure.triggers, "\n    in "));
  }
  return text;
}

bool Counts(const Failure& failure, const ReportOptions& options) {
  return !options.may_not_repeat ||
         failure.findings.front().check != kDeterminismCheck;
}

bool Passes(const SearchResult& result, const ReportOptions& options) {
  return std::ranges::none_of(result.failures, [&](const Failure& failure) {
    return Counts(failure, options);
  });
}

std::string DescribeExtent(const Failure& failure) {
  std::string cells =
      absl::StrCat(Counted(failure.cells, "cell"), " failed this way.");
  if (failure.replays_tried != 0) {
    absl::StrAppend(&cells, " The plan replayed ", failure.replays,
                    " times of ", failure.replays_tried, ".");
  }
  if (failure.out_of_time) cells += " The budget left no time to shrink it.";
  if (failure.reproduced) return cells;
  return absl::StrCat(cells,
                      " This plan passed when it was run again in a fresh "
                      "process, so it is not shrunk. Look for state that one "
                      "run leaves for the next, or for a race.");
}

bool IsWorldFault(FaultKind kind) {
  return kind == FaultKind::kPort || kind == FaultKind::kPartition ||
         kind == FaultKind::kDevice || kind == FaultKind::kHostCrash ||
         kind == FaultKind::kKill;
}

}  // namespace faultline::faults
