// The flags that give `run`, `sweep` and `shrink` their plan.
#ifndef FAULTLINE_TOOLS_CLI_PLAN_FLAGS_H_
#define FAULTLINE_TOOLS_CLI_PLAN_FLAGS_H_

#include "absl/status/statusor.h"
#include "faults/plan/plan.h"
#include "tools/cli/command.h"

namespace faultline::cli {

inline constexpr Flag kPlanFlag = {"plan", "FILE", "apply this plan"};
inline constexpr Flag kFaultFlag = {"fault", "RULE", "add a rule to the plan",
                                    true};
inline constexpr Flag kSeedFlag = {"seed", "N", "replace the plan's seed"};
inline constexpr Flag kDeviceFlag = {
    "device", "PROFILE", "strict (the default), rxe, mlx5 or a profile's file"};
inline constexpr Flag kLeaksFlag = {"leaks", "",
                                    "make objects alive at exit a finding"};

absl::StatusOr<faults::Plan> PlanFromFlags(const Arguments& arguments);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_PLAN_FLAGS_H_
