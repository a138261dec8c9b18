// What a search tried and found.
#ifndef FAULTLINE_FAULTS_SEARCH_RESULT_H_
#define FAULTLINE_FAULTS_SEARCH_RESULT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "faults/plan/plan.h"
#include "faults/search/fault_kind.h"
#include "stacks/frame.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

enum class CellOutcome : uint8_t {
  kRecovered,
  kFailedCleanly,
  kFinding,
  kNotReached,  // No finding, but a fault of the cell never fired.
  kKnown,       // A known crash or hang ended it.
};

// Cells, by outcome.
struct OutcomeCounts {
  void Add(CellOutcome outcome) {
    recovered += outcome == CellOutcome::kRecovered;
    failed_cleanly += outcome == CellOutcome::kFailedCleanly;
    findings += outcome == CellOutcome::kFinding;
    not_reached += outcome == CellOutcome::kNotReached;
    known += outcome == CellOutcome::kKnown;
  }
  void operator+=(const OutcomeCounts& other) {
    recovered += other.recovered;
    failed_cleanly += other.failed_cleanly;
    findings += other.findings;
    not_reached += other.not_reached;
    known += other.known;
  }
  uint64_t total() const {
    return recovered + failed_cleanly + findings + not_reached + known;
  }

  uint64_t recovered = 0;
  uint64_t failed_cleanly = 0;
  uint64_t findings = 0;
  uint64_t not_reached = 0;
  uint64_t known = 0;
};

// The cells with a finding that look like one bug.
struct Failure {
  Plan plan;  // Shrunk.
  std::vector<sim::Finding>
      findings;  // Of a run of `plan`; see DescribeStacks.
  uint64_t cells = 0;
  // The lines at which one failed call was enough: "Open at store.cc:12".
  std::set<std::string> triggers = {};
  // False if the plan did not fail again in a fresh process; it is then as it
  // was first run.
  bool reproduced = true;
  // Of SearchOptions::replays further runs, those that failed the same way.
  uint64_t replays_tried = 0;
  uint64_t replays = 0;
  bool out_of_time = false;  // The budget left none to shrink it.
  std::string trace = {};    // See SearchOptions::trace_failures.
};

// One fault at the like sites of a row.
struct FaultCounts {
  FaultKind kind = FaultKind::kCallError;
  OutcomeCounts counts;
  std::vector<size_t> failures;  // Indices into SearchResult::failures.
};

// Like sites: those of one line that differ only in nth=.
struct SiteRow {
  std::string site;          // "modify_qp host=client to=RTR".
  std::string where;         // "modify_qp".
  uint64_t occurrences = 0;  // The most in any run whose sites were listed.
  uint64_t tried = 0;        // How many of them the sweep put a fault at.
  bool only_after_fault = false;  // The run without faults never gets here.
  // By fault ("EINVAL"). A pair is counted under its second fault.
  std::map<std::string, FaultCounts> singles;
  std::map<std::string, FaultCounts> pairs;
  std::string place = {};  // "Open at store.c:12", for a call.
};

// A call that can fail, by one call stack, in whichever process.
struct CallSite {
  std::string verb;
  std::vector<stacks::Frame> frames;
  bool failed = false;  // In some cell.
};

// Times that a fault fired, by FaultKind.
using FiredCounts = std::array<uint64_t, kFaultKindCount>;

struct PhaseResult {
  OutcomeCounts counts;
  uint64_t possible = 0;  // Cells that a search with no budget would have run.
};

struct SearchResult {
  // The subject reached no fault site, and did not fail without one either.
  bool tested_nothing() const {
    return rows.empty() && failures.empty() && workloads.possible == 0;
  }
  OutcomeCounts total() const {
    OutcomeCounts sum;
    for (const auto* phase : {&positions, &singles, &held, &pause_pairs, &pairs,
                              &workloads, &random}) {
      sum += phase->counts;
    }
    return sum;
  }

  PhaseResult positions;  // See SearchOptions::move_base_rules.
  PhaseResult singles;
  PhaseResult pairs;
  PhaseResult workloads;  // Generated, and run with no fault added.
  // With workloads, the second run of each that had no finding and has a site.
  PhaseResult random;
  uint64_t repeated = 0;        // Cells run again and compared.
  bool too_many_sites = false;  // Some run had more than can be listed.
  std::vector<SiteRow> rows;
  std::vector<Failure> failures;
  FiredCounts fired = {};
  absl::Duration elapsed;
  PhaseResult held;  // A failed call, with the process's other threads paused.
  std::vector<CallSite> call_sites;
  // Of the run without faults, whatever the scope.
  std::set<std::string> hosts;
  std::set<std::string> programs;
  // Cells that had each known finding, by the index of its entry.
  std::map<size_t, uint64_t> known;
  bool out_of_time = false;
  uint64_t resumed = 0;  // Cells that were taken from the journal.
  bool journal_was_outdated = false;
  PhaseResult pause_pairs;  // Two threads of one process, with no fault.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_RESULT_H_
