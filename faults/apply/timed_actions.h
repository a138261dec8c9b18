// The `at` rules of a plan, carried out on a world.
#ifndef FAULTLINE_FAULTS_APPLY_TIMED_ACTIONS_H_
#define FAULTLINE_FAULTS_APPLY_TIMED_ACTIONS_H_

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "faults/inject/injector.h"
#include "faults/plan/plan.h"
#include "verbs_sim/world.h"

namespace faultline::faults {

// Hosts are made when first named, so one that appears after a rule's time gets
// the action as it appears.
class TimedActions {
 public:
  // As in ApplyOptions; null if the processes are the world's tasks.
  using FindsProcess = std::function<bool(const Rule&, const sim::Host&)>;

  TimedActions(sim::World& world, Injector& injector,
               FindsProcess finds_process)
      : world_(world),
        injector_(injector),
        finds_process_(std::move(finds_process)) {}

  // The time of this rule has come. Does not return to a task that it crashes.
  void Fire(size_t rule);
  bool CrashesCaller(const Rule& rule) const;
  void OnNewHost(sim::Host& host);

  // The until= of this rule has come. Returns the hosts that it had acted on.
  std::vector<const sim::Host*> Undo(size_t rule);
  // Brings back what went down, except crashed hosts.
  void UndoAll();

 private:
  struct Done {
    size_t rule;
    sim::Host* host;
  };

  void FireOn(size_t rule, sim::Host& host);
  absl::Status Perform(const Rule& rule, Action action, sim::Host& host);

  sim::World& world_;
  Injector& injector_;
  const FindsProcess finds_process_;
  std::vector<size_t> elapsed_;
  std::set<size_t> ended_;
  std::vector<Done> done_;
  std::map<size_t, std::vector<sim::Host*>> hosts_of_;  // The same, by rule.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_TIMED_ACTIONS_H_
