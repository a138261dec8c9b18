// One run of a scenario under one plan, as the scenario sees it.
#ifndef FAULTLINE_FAULTS_TESTING_CELL_H_
#define FAULTLINE_FAULTS_TESTING_CELL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "../../transport/platform/backend.h"
#include "../../verbs_sim/world.h"
#include "../plan/plan.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

// A cell goes through these steps:
//   1. The scenario's body, which adds tasks to the world.
//   2. The tasks, under the plan's faults, until all have ended.
//   3. If there are AfterFaults tasks: the faults stop, and those tasks run.
//   4. World::AtEnd checks, invariants, and the check for leaks.
// It counts as a finding if the simulator reported one or a GoogleTest check
// failed; otherwise as failed cleanly if the scenario said so; otherwise as
// recovered.
class Cell {
 public:
  // The cell that is running; null outside every matrix.
  static Cell* Current();

  // An object that lasts until the world has finished. The body's own variables
  // are gone before its tasks start, so state that tasks share goes here.
  template <typename T, typename... Args>
  T& Make(Args&&... args) {
    auto object = std::make_shared<T>(std::forward<Args>(args)...);
    T& made = *object;
    Keep(std::move(object));
    return made;
  }

  // A number in [0, count), from which to generate a workload. Each random run
  // has its own. A failure's plan holds them, and shrinking moves them toward
  // 0, so let 0 be the simplest. For the body and for tasks; the tasks of one
  // host share a sequence.
  uint32_t Choose(uint32_t count);
  // Calls `step` from 0 to `most` times. Shrinking can drop any one call, with
  // the choices that it made. May nest.
  void Repeat(uint32_t most, const std::function<void()>& step);

  // Says that the job was not done, and that the code reported so properly.
  // With no fault to blame, that is an `invariant` finding.
  virtual void FailedCleanly(absl::string_view why) = 0;
  // Returns status.ok(), after FailedCleanly if it is not.
  bool Ok(const absl::Status& status) {
    if (!status.ok()) FailedCleanly(status.ToString());
    return status.ok();
  }

  // Failing cleanly is a finding too if each fault that fired is one for which
  // a predicate given here is true.
  virtual void MustRecoverFrom(std::function<bool(const Rule&)> predicate) = 0;

  // The rules that have fired so far, apart from those that only mark a moment.
  virtual std::vector<const Rule*> Fired() = 0;

  // `holds` is asked before every verb call, and at the end. It must not call
  // verbs or wait. Add invariants in the body, before any backend is taken.
  virtual void Invariant(absl::string_view name,
                         std::function<bool()> holds) = 0;

  // As host.backend(), with a fault point in each platform call that needs a
  // descriptor, a thread or the like: "create_alarm", "listen", "start_thread".
  virtual Backend FallibleBackend(sim::Host& host) = 0;

  // Adds a task for step 3, in which to retry what was refused. Every object
  // must then be reclaimed, even one whose destroy the plan refused for good.
  virtual void AfterFaults(absl::string_view host,
                           std::function<void(sim::Host&)> body) = 0;
  // Stops the faults now, for a task that reclaims by itself. Ports come up,
  // partitions heal, devices return and hung calls go on.
  virtual void StopFaults() = 0;

 protected:
  ~Cell() = default;

 private:
  virtual void Keep(std::shared_ptr<void> object) = 0;
};

// A fault point of your own: true when the calling task should act as if `name`
// had failed. The search tries it as it does a verb, with the rule
// `point name=NAME -> fail`. False outside a task of a matrix.
bool FaultPoint(absl::string_view name);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_CELL_H_
