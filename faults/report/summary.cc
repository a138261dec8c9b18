#include "faults/report/summary.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "faults/report/text.h"

namespace faultline::faults {
namespace {

constexpr size_t kFindingsShown = 3;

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
  if (result.too_many_sites) {
    text +=
        " Warning: a run reached the limit on fault sites, so no fault was "
        "aimed at its later ones. Shorten the run to test its end.";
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

std::string DescribeFindings(const Failure& failure) {
  const size_t shown = std::min(failure.findings.size(), kFindingsShown);
  std::vector<std::string> parts;
  for (size_t i = 0; i < shown; ++i) {
    sim::Finding finding = failure.findings[i];
    if (i > 0 && finding.faults == failure.findings[i - 1].faults) {
      finding.faults.clear();
    }
    parts.push_back(finding.ToString());
  }
  if (shown < failure.findings.size()) {
    parts.push_back(absl::StrCat(
        "(and ", Counted(failure.findings.size() - shown, "more finding"),
        ")"));
  }
  return absl::StrJoin(parts, "\n");
}

std::string DescribeExtent(const Failure& failure) {
  std::string cells =
      absl::StrCat(Counted(failure.cells, "cell"), " failed this way.");
  if (failure.replays_tried != 0) {
    absl::StrAppend(&cells, " The plan replayed ", failure.replays,
                    " times of ", failure.replays_tried, ".");
  }
  if (failure.reproduced) return cells;
  return absl::StrCat(cells,
                      " This plan passed when it was run again in a fresh "
                      "process, so it is not shrunk. Look for state that one "
                      "run leaves for the next, or for a race.");
}

bool IsWorldFault(FaultKind kind) {
  return kind == FaultKind::kPort || kind == FaultKind::kPartition ||
         kind == FaultKind::kDevice || kind == FaultKind::kHostCrash;
}

}  // namespace faultline::faults
