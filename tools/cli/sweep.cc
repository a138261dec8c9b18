// faultline sweep and faultline shrink: the search, over any command.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "faults/plan/format.h"
#include "faults/plan/placement.h"
#include "faults/report/report.h"
#include "faults/search/search.h"
#include "tools/cli/command.h"
#include "tools/cli/plan_flags.h"
#include "tools/runner/command_subject.h"

namespace faultline::cli {
namespace {

using faults::FaultKind;

constexpr Flag kTimeoutFlag = {"timeout", "DURATION",
                               "a run that takes longer is a hang (10s)"};
constexpr Flag kHandledExitFlag = {
    "handled-exit", "LIST",
    "the only statuses that count as handling a fault, such as 0,1"};

// What a NIC and its provider really do to a program. No stock program can be
// expected to survive a completion that lies, vanishes or comes twice.
constexpr faults::FaultKinds kHonestFaults = {
    FaultKind::kCallError, FaultKind::kCompletionError,
    FaultKind::kCompletionDelay, FaultKind::kPacket, FaultKind::kDevice};

absl::StatusOr<runner::CommandOptions> CommandFromFlags(
    const Arguments& arguments) {
  runner::CommandOptions options = {.command = arguments.operands(),
                                    .leaks = arguments.Has("leaks")};
  const auto timeout = arguments.Duration("timeout", options.timeout);
  if (!timeout.ok()) return timeout.status();
  options.timeout = *timeout;
  const std::optional<std::string> list = arguments.Value("handled-exit");
  if (!list) return options;
  for (const absl::string_view word : absl::StrSplit(*list, ',')) {
    int status = 0;
    if (!absl::SimpleAtoi(word, &status) || status < 0 || status > 255) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--handled-exit takes statuses from 0 to 255, not '", word, "'"));
    }
    options.handled_exits.insert(status);
  }
  return options;
}

absl::StatusOr<faults::SearchOptions> SearchFromFlags(
    const Arguments& arguments, const runner::CommandOptions& command) {
  absl::StatusOr<faults::Plan> plan = PlanFromFlags(arguments);
  if (!plan.ok()) return plan.status();
  absl::Status status = faults::CheckPlan(*plan, faults::Target::kRunner);
  const auto number = [&](absl::string_view flag, uint64_t fallback,
                          uint64_t most) {
    const auto value = arguments.Number(flag, fallback, 1, most);
    status.Update(value.status());
    return value.value_or(fallback);
  };
  const auto cores = static_cast<uint64_t>(sysconf(_SC_NPROCESSORS_ONLN));
  const uint64_t cells = number("max-cells", 2000, 1'000'000);
  faults::SearchOptions options = {
      .base = *std::move(plan),
      .move_base_rules = true,
      .kinds = arguments.Has("all-faults") ? faults::FaultKinds::Default()
                                           : kHonestFaults,
      .depth = static_cast<int>(number("depth", 1, 2)),
      .samples_per_site = 3,
      .max_singles = cells,
      .max_pairs = cells,
      .seeds = 0,
      .repeat_every = 0,
      .workers = {.jobs = static_cast<int>(number("jobs", cores, 1024)),
                  .cell_timeout = 2 * command.timeout + absl::Seconds(10)},
      .progress = faults::ProgressPrinter()};
  if (!status.ok()) return status;
  return options;
}

faults::ReportOptions ReportFor(const runner::CommandOptions& command,
                                int stream) {
  const std::string words = absl::StrJoin(
      command.command, " ",
      [](std::string* out, auto& word) { *out += faults::ShellQuote(word); });
  return {.title = words,
          .replay_command =
              [words, leaks = command.leaks](const faults::Plan& plan) {
                const std::string flags = faults::PlanFlags(plan);
                return absl::StrCat("faultline run ", leaks ? "--leaks " : "",
                                    flags, flags.empty() ? "-- " : " -- ",
                                    words);
              },
          .color = faults::WantsColor(stream)};
}

// A Bazel test leaves its plans and page among its outputs.
std::optional<std::string> OutputFolder(const Arguments& arguments) {
  if (arguments.Has("out")) return arguments.Value("out");
  const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  if (outputs == nullptr) return std::nullopt;
  return outputs;
}

absl::StatusOr<int> RunSweep(const Arguments& arguments) {
  absl::StatusOr<runner::CommandOptions> command = CommandFromFlags(arguments);
  if (!command.ok()) return command.status();
  auto options = SearchFromFlags(arguments, *command);
  if (!options.ok()) return options.status();
  if (options->workers.jobs > 1) {
    command->isolate = runner::WorksIsolated(*command, options->base);
    if (!command->isolate) {
      options->workers.jobs = 1;
      std::fputs(
          "faultline: running one cell at a time: the command fails, at least "
          "in a network namespace of its own\n",
          stderr);
    }
  }
  runner::CommandSubject subject(*command);
  const auto result = faults::Search(subject, *options);
  if (!result.ok()) return result.status();
  if (result->rows.empty() && result->failures.empty()) {
    return absl::InvalidArgumentError(
        "the command made no call that can fail; is it linked statically, or "
        "does it clear LD_LIBRARY_PATH?");
  }

  for (const faults::Failure& failure : result->failures) {
    const auto report = ReportFor(*command, STDERR_FILENO);
    std::fprintf(stderr, "%s\n", FormatFailure(failure, report).c_str());
  }
  const auto report = ReportFor(*command, STDOUT_FILENO);
  std::fputs(FormatTable(*result, report).c_str(), stdout);
  if (const std::optional<std::string> folder = OutputFolder(arguments)) {
    const auto plans = WriteReport(*result, report, *folder, "sweep");
    if (!plans.ok()) return plans.status();
  }
  return result->failures.empty() ? kExitClean : kExitFinding;
}

absl::StatusOr<int> RunShrink(const Arguments& arguments) {
  if (!arguments.Has("plan") && !arguments.Has("fault")) {
    return absl::InvalidArgumentError("give the plan to shrink with --plan");
  }
  const auto command = CommandFromFlags(arguments);
  if (!command.ok()) return command.status();
  auto options = SearchFromFlags(arguments, *command);
  if (!options.ok()) return options.status();
  options->workers.jobs = 1;
  runner::CommandSubject subject(*command);
  const auto failure = faults::Shrink(subject, options->base, *options);
  if (!failure.ok()) return failure.status();
  if (!failure->has_value()) {
    return absl::InvalidArgumentError(
        "the plan brings no finding, so there is nothing to shrink; if the "
        "failure is an exit status, add --handled-exit=0");
  }
  std::fprintf(stderr, "%s\n", (*failure)->findings.front().ToString().c_str());
  std::fputs(faults::FormatPlan((*failure)->plan).c_str(), stdout);
  return kExitClean;
}

}  // namespace

Command SweepCommand() {
  return {
      .name = "faultline sweep",
      .summary = "try each fault on a command, and report what breaks it",
      .flags = {{"depth", "1|2", "single faults (the default), or pairs too"},
                kLeaksFlag,
                kDeviceFlag,
                {"jobs", "N", "runs at once (one for each core)"},
                kTimeoutFlag,
                {"plan", "FILE", "apply this plan in every run"},
                kHandledExitFlag,
                {"out", "DIR", "write each failure's plan and an HTML report"},
                {"max-cells", "N", "sample beyond this many at a depth (2000)"},
                {"all-faults", "",
                 "add lost and lying completions, events and dead links"}},
      .operands = Operands::kCommand,
      .operand_name = "COMMAND",
      .example = "faultline sweep --leaks --out=plans -- ibv_devinfo",
      .run = RunSweep};
}

Command ShrinkCommand() {
  return {.name = "faultline shrink",
          .summary = "print the smallest plan that fails the same way",
          .flags = {{"plan", "FILE", "the plan that fails"},
                    kFaultFlag,
                    kLeaksFlag,
                    kDeviceFlag,
                    kTimeoutFlag,
                    kHandledExitFlag},
          .operands = Operands::kCommand,
          .operand_name = "COMMAND",
          .example = "faultline shrink --plan=incident.plan -- ./my_test",
          .run = RunShrink};
}

}  // namespace faultline::cli
