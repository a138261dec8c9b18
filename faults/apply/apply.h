// A plan installed on a simulated World.
//
//   auto run = AppliedPlan::Create(plan, world_options);
//   sim::World& world = (*run)->world();
//   ... run the scenario ...
//   for (auto& message : UnfiredRules(plan, (*run)->log())) ...
#ifndef FAULTLINE_FAULTS_APPLY_APPLY_H_
#define FAULTLINE_FAULTS_APPLY_APPLY_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/apply/simulator_checks.h"  // IWYU pragma: export
#include "faults/inject/fault_log.h"
#include "faults/inject/injector.h"
#include "faults/plan/placement.h"
#include "faults/plan/plan.h"

namespace faultline::sim {
class BootstrapFaults;
class Host;
class World;
struct WorldOptions;
}  // namespace faultline::sim

namespace faultline::faults {

struct ApplyOptions {
  // kSimulator stacks an injecting table on each host, below any layer that is
  // added to the world later. kRunner stacks none, and applies only the rules
  // whose stage is not IsClientStage.
  Target target = Target::kSimulator;
  bool log_sites = false;
  bool total_sites = false;
  InjectorObserver* observer = nullptr;  // Not owned. Told only of firings.
  // For Target::kRunner, whose processes are real: whether a `kill` or a
  // `restart` finds any on this host.
  std::function<bool(const Rule& rule, const sim::Host& host)> finds_process =
      {};
};

// Owns the world. Call it from wherever the world may be called.
class AppliedPlan {
 public:
  // Makes a world from `world_options`, which the plan's seed, device and
  // settings override. Faults go to the world's trace, and its findings name
  // the faults before them.
  static absl::StatusOr<std::unique_ptr<AppliedPlan>> Create(
      Plan plan, sim::WorldOptions world_options, ApplyOptions options = {});
  virtual ~AppliedPlan() = default;

  virtual sim::World& world() = 0;
  virtual Injector& injector() = 0;
  // The injector's, with what the world knows of hosts, stacks and sites.
  virtual FaultLog log() = 0;

  // No rule fires from now on. Hung calls go on, held completions land, ports
  // come up, partitions heal and dead devices come back; a crashed host stays
  // down. A destroy that was refused no longer suppresses a leak.
  virtual void StopFaults() = 0;

  // Whether the moment of a `restart` is known, and has yet to come.
  virtual bool RestartIsDue() const = 0;

  // A fault point in code that runs on `host`: whether it must fail now.
  virtual bool Point(sim::Host& host, absl::string_view name) = 0;

  // For Target::kRunner, whose TCP is real. Null if no rule or search wants it.
  virtual sim::BootstrapFaults* bootstrap_faults() = 0;

  // For Target::kRunner. Says who the process is that Fabric::AddProcess was
  // given `fabric_name` for, which no other live process may share.
  virtual Party AddProcess(absl::string_view fabric_name,
                           const PartyName& name) = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_APPLY_H_
