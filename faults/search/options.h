// How far a search goes.
#ifndef FAULTLINE_FAULTS_SEARCH_OPTIONS_H_
#define FAULTLINE_FAULTS_SEARCH_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "faults/plan/plan.h"
#include "faults/search/fault_kind.h"
#include "faults/search/known_findings.h"
#include "faults/search/scope.h"

namespace faultline::faults {

struct WorkerOptions {
  int jobs = 0;  // Worker processes; 0 is UsableCores().
  bool process_per_cell = false;
  // A cell that uses this much CPU time, or six times this much real time, is
  // killed as a `hang`.
  absl::Duration cell_timeout = absl::Seconds(10);
};

struct JournalOptions {
  std::string path = {};  // Empty for no journal.
  bool resume = false;
  // With the search's own program, these decide what a plan does.
  std::string settings = {};
  std::set<std::string> files = {};
};

struct SearchProgress {
  absl::string_view phase;  // "pairs"; empty once the search has ended.
  uint64_t done = 0;
  uint64_t total = 0;  // 0 when the phase ends by time.
  size_t failures = 0;
  // Set for one call only: a failure that is unlike those before it.
  const sim::Finding* found = nullptr;
};

struct SearchOptions {
  // Its seed, device, settings and rules are part of every cell.
  Plan base = {};
  // Also try each nth=N rule of `base` at its other matches, for a plan that
  // knows which call failed but not which time.
  bool move_base_rules = false;
  FaultKinds kinds = FaultKinds::Default();
  // Sites for which this is false get no faults. Null keeps all.
  std::function<bool(const Rule& site)> site_filter = {};

  int depth = 2;  // 1 for single faults; 2 adds pairs.
  // Of like sites, such as the posts of a loop, at most this many are tried.
  size_t samples_per_site = 6;
  // Beyond these budgets cells are sampled, evenly over sites and faults.
  size_t max_singles = 2000;
  size_t max_pairs = 500;
  // Searches that differ in this take different samples.
  uint64_t sample_seed = 0;

  // Random runs, each with its own faults and order, from `first_seed` on. If
  // the subject makes choices, each is a workload, run without faults and with.
  uint64_t seeds = 200;
  uint64_t first_seed = 1;
  // If not zero, random runs go on for this long, whatever `seeds` says.
  absl::Duration soak = absl::ZeroDuration();

  // One cell in this many is run twice more, and the traces compared. 0 for a
  // subject that does not promise the same trace.
  size_t repeat_every = 100;
  // Runs spent on shrinking each distinct failure.
  size_t max_shrink_runs = 200;
  // As many more for one whose subject made choices.
  size_t max_workload_shrink_runs = 2000;

  // This search takes share `shard` of `shards` of the cells.
  int shard = 0;
  int shards = 1;

  WorkerOptions workers = {};
  // Called about ten times a second, in the calling process.
  std::function<void(const SearchProgress&)> progress = {};

  // Each failure's plan is run this many times more, to see how often it fails.
  size_t replays = 0;
  // And once more, for Failure::trace.
  bool trace_failures = false;

  // Adds what only a misbehaving driver does, of `kinds`.
  bool all_faults = false;
  FaultScope scope = {};
  KnownFindings* known = nullptr;  // Not owned. The search counts in it.
  // After a fault, a direct call of abort() is a way to fail cleanly.
  bool handled_abort = false;
  // Of real time, for the whole search. Cells that have started still end.
  absl::Duration budget = absl::InfiniteDuration();
  JournalOptions journal = {};
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_OPTIONS_H_
