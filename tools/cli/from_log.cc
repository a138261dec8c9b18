// faultline from-log: prints the plan that would repeat the failures in logs.
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/logs/log_plan.h"
#include "faults/plan/format.h"
#include "tools/cli/command.h"

namespace faultline::cli {
namespace {

constexpr uint64_t kMegabyte = 1'000'000;
constexpr uint64_t kProgressStep = 50 * kMegabyte;

void Tell(absl::string_view message) {
  absl::FPrintF(stderr, "faultline from-log: %s\n", message);
}

absl::Status ReadLog(const std::string& path, faults::LogPlanner& planner) {
  uint64_t next_report = kProgressStep;
  const absl::Status status =
      planner.ReadFile(path, [&](uint64_t done, uint64_t size) {
        if (done < next_report) return;
        next_report += kProgressStep;
        Tell(absl::StrCat(
            path, ": read ", done / kMegabyte,
            size != 0 ? absl::StrCat(" of ", size / kMegabyte) : "", " MB"));
      });
  if (absl::IsDataLoss(status)) {
    Tell(absl::StrCat(path, ": ", status.message(),
                      "; using what could be read"));
  } else if (!status.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path, ": ", status.message()));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> RunFromLog(const Words& paths) {
  faults::LogPlanner planner;
  for (const std::string& path : paths) {
    if (absl::Status status = ReadLog(path, planner); !status.ok()) {
      return status;
    }
  }
  const faults::Plan plan = planner.MakePlan();
  if (plan.rules.empty()) {
    Tell(
        "nothing found: no line names a failed verb, a completion status or an "
        "event. A hang or corruption leaves no such line; record a trace, and "
        "use 'faultline from-trace'");
    return kExitFinding;
  }
  std::fputs(faults::FormatPlan(plan).c_str(), stdout);
  if (faults::LogPlanner::LacksCause(plan)) {
    Tell(faults::LogPlanner::kCauseIsMissing);
  }
  return kExitClean;
}

}  // namespace

Command FromLogCommand() {
  return {
      {.name = "faultline from-log",
       .summary = "print a plan that repeats the failures in logs",
       .operands = Operands::kOneOrMore,
       .operand_name = "LOG",
       .example = "dmesg | faultline from-log job.log.gz - > incident.plan"},
      RunFromLog};
}

}  // namespace faultline::cli
