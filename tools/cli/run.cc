// faultline run: gives every process of a command a simulated NIC and a plan.
#include "tools/runner/run.h"

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/placement.h"
#include "tools/cli/command.h"
#include "tools/cli/plan_flags.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline::cli {
namespace {

absl::StatusOr<runner::RunRequest> RequestFromFlags(
    const Arguments& arguments) {
  absl::StatusOr<faults::Plan> plan = PlanFromFlags(arguments);
  if (!plan.ok()) return plan.status();
  const absl::StatusOr<absl::Duration> timeout =
      arguments.Duration("timeout", absl::InfiniteDuration());
  if (!timeout.ok()) return timeout.status();
  const bool hardware = arguments.Has("hardware");
  if (hardware && (arguments.Has("leaks") || arguments.Has("device"))) {
    return absl::InvalidArgumentError(
        "--leaks and --device need the simulator; leave out --hardware");
  }
  const absl::Status fits = faults::CheckPlan(
      *plan, hardware ? faults::Target::kHardware : faults::Target::kRunner);
  if (!fits.ok()) return fits;
  return runner::RunRequest{.command = arguments.operands(),
                            .plan = *std::move(plan),
                            .hardware = hardware,
                            .leaks = arguments.Has("leaks"),
                            .timeout = *timeout,
                            .on_finding = [](const sim::Finding& finding) {
                              std::fprintf(stderr, "%s\n",
                                           finding.ToString().c_str());
                            }};
}

absl::StatusOr<int> RunRun(const Arguments& arguments) {
  absl::StatusOr<runner::RunRequest> request = RequestFromFlags(arguments);
  if (!request.ok()) return request.status();
  std::unique_ptr<FileTraceWriter> trace;
  if (const std::optional<std::string> path = arguments.Value("trace")) {
    auto created = FileTraceWriter::Create(*path);
    if (!created.ok()) return created.status();
    trace = *std::move(created);
    request->trace = trace.get();
  }
  const absl::StatusOr<runner::RunOutcome> outcome =
      runner::RunCommand(*request);
  if (!outcome.ok()) return outcome.status();

  std::vector<std::string> complaints =
      faults::UnfiredRules(request->plan, outcome->log);
  if (arguments.Has("expect")) {
    for (std::string& unmet :
         faults::UnmetExpectations(request->plan, outcome->log)) {
      complaints.push_back(std::move(unmet));
    }
  }
  for (const std::string& complaint : complaints) {
    std::fprintf(stderr, "faultline: %s\n", complaint.c_str());
  }
  if (trace != nullptr && !trace->status().ok()) return trace->status();
  if (outcome->exit_status.value_or(0) != 0) return *outcome->exit_status;
  return complaints.empty() && outcome->findings.empty() ? kExitClean
                                                         : kExitFinding;
}

}  // namespace

Command RunCommand() {
  return {
      .name = "faultline run",
      .summary = "run any RDMA program with a simulated NIC and a plan",
      .flags = {kPlanFlag,
                kFaultFlag,
                kSeedFlag,
                kDeviceFlag,
                {"trace", "FILE", "record every call, completion and fault"},
                kLeaksFlag,
                {"expect", "", "fail unless each `expect` of the plan is met"},
                {"hardware", "", "use this machine's NICs, not the simulator"},
                {"timeout", "DURATION", "stop the command then, as a hang"}},
      .operands = Operands::kCommand,
      .operand_name = "COMMAND",
      .example = "faultline run --fault='open_device -> ENOMEM' -- ibv_devinfo",
      .run = RunRun};
}

}  // namespace faultline::cli
