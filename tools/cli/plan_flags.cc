#include "tools/cli/plan_flags.h"

#include <optional>
#include <string>

#include "faults/apply/simulator_checks.h"
#include "faults/plan/parse.h"

namespace faultline::cli {

absl::StatusOr<faults::Plan> PlanFromFlags(const Arguments& arguments) {
  const std::optional<std::string> path = arguments.Value(kPlanFlag.name);
  if (path && path->empty()) {
    return absl::InvalidArgumentError("--plan needs a file's name");
  }
  const faults::ParseOptions checks = faults::SimulatorChecks();
  absl::StatusOr<faults::Plan> plan = faults::LoadPlan(
      path.value_or(""), arguments.Values(kFaultFlag.name), checks);
  if (!plan.ok()) return plan;
  if (arguments.Has(kSeedFlag.name)) {
    const absl::StatusOr<uint64_t> seed = arguments.Number(kSeedFlag.name, 0);
    if (!seed.ok()) return seed.status();
    plan->seed = *seed;
  }
  if (std::optional<std::string> device = arguments.Value(kDeviceFlag.name)) {
    if (absl::Status status = checks.check_device(*device); !status.ok()) {
      return status;
    }
    plan->device = *device;
  }
  return plan;
}

}  // namespace faultline::cli
