// What a search needs of the thing that it searches: run this plan, and say
// what happened.
#ifndef FAULTLINE_FAULTS_SEARCH_SUBJECT_H_
#define FAULTLINE_FAULTS_SEARCH_SUBJECT_H_

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/plan.h"
#include "faults/search/choice_log.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

struct RunResult;

struct RunOptions {
  bool log_sites = false;    // Fill in FaultLog::sites.
  bool trace = false;        // Fill in RunResult::trace.
  bool total_sites = false;  // Fill in FaultLog::site_totals.
  // Told of each choice as it is made. Not owned.
  ChoiceLog* choice_log = nullptr;
  // Findings must have their stacks, which it leaves as addresses.
  bool stacks = false;
  // Findings may be known ones, so it goes on past any but a crash or a hang,
  // and makes the checks that it would otherwise skip.
  bool past_findings = false;
  // It may store a function here for the length of the run, which gives the
  // result so far if the worker is dying. That adds a finding with only the
  // circumstances of the death.
  std::function<RunResult()>* salvage = nullptr;
};

struct RunResult {
  // In order. The first says how the run failed.
  std::vector<sim::Finding> findings;
  // Why the subject gave up on its job; empty if it did the job.
  std::string clean_failure;
  FaultLog log;
  // One event a line. Two runs of one plan must give the same text.
  std::string trace;
  std::string doubts;  // Why they might not, if it knows.
  size_t choices = 0;  // How many the subject made: see Plan::choices.
  // A message for each list of the plan's choices that it never read.
  std::vector<std::string> unused_choices;
};

class Subject {
 public:
  virtual ~Subject() = default;

  // Called in forked worker processes, so nothing that it changes reaches the
  // caller of the search. What it prints is kept only if the worker dies. An
  // error means that the plan could not be run at all, and ends the search. A
  // rule that does not fire is no error and no finding.
  virtual absl::StatusOr<RunResult> Run(const Plan& plan,
                                        const RunOptions& options) = 0;

  // Whether the code under test is in the worker itself. If not, stacks cost
  // little, and it always gives them.
  virtual bool runs_in_worker() const { return true; }
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SUBJECT_H_
