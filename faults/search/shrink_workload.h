// Makes the choices of a failing plan fewer and smaller.
#ifndef FAULTLINE_FAULTS_SEARCH_SHRINK_WORKLOAD_H_
#define FAULTLINE_FAULTS_SEARCH_SHRINK_WORKLOAD_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "faults/plan/plan.h"
#include "faults/search/choice_log.h"
#include "faults/search/shrink_trials.h"

namespace faultline::faults {

class WorkloadShrinker {
 public:
  // Leaves `reserve` of the runs of `trials`, which must outlive this.
  WorkloadShrinker(ShrinkTrials& trials, size_t reserve)
      : trials_(trials), reserve_(reserve) {}

  // Drops steps of Repeat, as many at once as it can.
  void DropSteps();
  // Zeroes and lowers values, and drops those of hand-written loops.
  void SimplifyValues();
  // Lowers values again, and gives each that fails the second chances that a
  // dropped step gets. Dear, so for when nothing else helps.
  void LowerValuesWithRetries();

 private:
  using Values = std::vector<uint32_t>;
  using Matches = std::vector<std::optional<uint64_t>>;

  // A change of workload moves the faults' matches, and changes what the seed
  // means for the order of tasks. kRetry tries to make up for both.
  enum class Effort : uint8_t { kOnce, kRetry };

  bool spent() const { return trials_.runs_left() <= reserve_; }
  std::vector<std::string> Hosts() const;
  // Of the best plan. A copy, since any trial may replace that.
  ChoiceList ListOf(const std::string& host) const;

  void DropStepsOf(const std::string& host, Effort effort);
  void ZeroValues(const std::string& host);
  void DropLooseValues(const std::string& host);
  void LowerValues(const std::string& host, Effort effort);
  void LowerEqualValues(const std::string& host);
  bool TryValue(const std::string& host, size_t index, uint32_t value,
                Effort effort);

  // Each adopts a candidate that fails alike with a simpler workload. If not,
  // `made` is given the choices of its first run.
  bool TryValues(const std::string& host, Values values, Effort effort,
                 Workload* made = nullptr);
  bool TryPlan(const Plan& candidate, Workload* made = nullptr);
  bool TryMovedFaults(const Plan& candidate);
  bool TryOtherOrders(Plan candidate);

  // The rules that may be given another nth=.
  std::vector<size_t> MovableRules() const;
  // How often each rule matches when none of those fires.
  Matches CountMatches(Plan plan);

  ShrinkTrials& trials_;
  const size_t reserve_;
  // By the hash of a plan.
  std::set<uint64_t> tried_;
  std::map<uint64_t, Matches> matches_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SHRINK_WORKLOAD_H_
