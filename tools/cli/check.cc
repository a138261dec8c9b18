// faultline check: prints a plan in canonical form, or says what is wrong.
#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "faults/apply/simulator_checks.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "tools/cli/command.h"

namespace faultline::cli {
namespace {

absl::StatusOr<int> RunCheck(const Words& operands) {
  const std::string& path = operands.front();
  if (path.empty())
    return absl::InvalidArgumentError("the plan's name is empty");
  const absl::StatusOr<faults::Plan> plan =
      faults::LoadPlan(path, {}, faults::SimulatorChecks());
  if (!plan.ok()) return plan.status();
  std::fputs(faults::FormatPlan(*plan).c_str(), stdout);
  return kExitClean;
}

}  // namespace

Command CheckCommand() {
  return {{.name = "faultline check",
           .summary = "print a plan in canonical form, or say what is wrong",
           .operands = Operands::kOne,
           .operand_name = "PLAN",
           .example = "echo 'destroy_qp nth=1 -> EBUSY' | faultline check -"},
          RunCheck};
}

}  // namespace faultline::cli
