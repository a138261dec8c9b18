// faultline from-log: prints the plan that would repeat the failures in logs.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "faults/flags/shared_flags.h"
#include "faults/logs/log_plan.h"
#include "faults/plan/format.h"
#include "tools/cli/command.h"
#include "tools/cli/service_flags.h"
#include "tools/runner/reproduce.h"

namespace faultline::cli {
namespace {

constexpr absl::Duration kQuietTime = absl::Seconds(10);
constexpr uint64_t kMegabyte = 1'000'000;
constexpr uint64_t kProgressStep = 50 * kMegabyte;

struct FromLogFlags {
  bool tries = false;
  runner::RunRequest command;
  std::optional<absl::Duration> timeout;
  faults::PlanSource plan;
};

void Tell(absl::string_view message) {
  absl::FPrintF(stderr, "faultline from-log: %s\n", message);
}

absl::Status ReadLog(const std::string& path, faults::Incident& incident) {
  uint64_t next_report = kProgressStep;
  const absl::Status status =
      incident.ReadFile(path, [&](uint64_t done, uint64_t size) {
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

absl::StatusOr<int> TryCandidates(const FromLogFlags& flags,
                                  const faults::Incident& incident,
                                  Words command) {
  runner::RunRequest request = flags.command;
  request.command = std::move(command);
  request.timeout = flags.timeout.value_or(absl::InfiniteDuration());
  absl::StatusOr<faults::Plan> base = flags.plan.Load();
  if (!base.ok()) return base.status();
  request.plan = *std::move(base);
  absl::Time next_word = absl::Now() + kQuietTime;
  auto found = runner::Reproduce(incident, std::move(request), [&](int runs) {
    if (absl::Now() < next_word) return;
    next_word = absl::Now() + kQuietTime;
    Tell(absl::StrCat(runs, " runs of at most ", runner::kMostTries));
  });
  if (!found.ok()) return found.status();

  const faults::Resemblance& resemblance = found->resemblance;
  std::string verdict = absl::StrCat(
      "After ", found->runs, " runs: under this plan the command shows ",
      resemblance.shown, " of the log's ",
      resemblance.shown + resemblance.missing.size(),
      " failures, in their order.");
  if (resemblance.shown != 0 &&
      std::ranges::all_of(found->plan.rules, &faults::Rule::expect)) {
    verdict += " It needs no fault for that.";
  }
  for (const size_t index : resemblance.missing) {
    absl::StrAppend(&verdict,
                    "\nNot shown: ", incident.symptoms()[index].Source());
  }
  if (resemblance.shown == 0) {
    Tell(absl::StrCat(
        "in ", found->runs,
        " runs, no candidate made the command print a failure of the log"));
    return kExitFinding;
  }
  found->plan.comment = verdict;
  if (const std::string unread = faults::DescribeUnread(incident);
      !unread.empty()) {
    absl::StrAppend(&found->plan.comment, "\n\n", unread);
  }
  std::fputs(faults::FormatPlan(found->plan).c_str(), stdout);
  if (resemblance.is_whole()) return kExitClean;
  Tell(
      "cannot tell the whole cause: the closest plan does not show every "
      "failure of the log");
  return kExitFinding;
}

absl::StatusOr<int> RunFromLog(const FromLogFlags& flags, const Words& words) {
  const auto dashes = std::ranges::find(words, "--");
  Words paths(words.begin(), dashes);
  Words rest(dashes == words.end() ? dashes : dashes + 1, words.end());
  // Without --try, "--" only ends the flags.
  if (!flags.tries) paths.insert(paths.end(), rest.begin(), rest.end());
  if (paths.empty()) return absl::InvalidArgumentError("LOG is missing");
  if (flags.tries && rest.empty()) {
    return absl::InvalidArgumentError(
        "--try needs a command: from-log --try LOG -- COMMAND");
  }
  if (!flags.tries && (flags.timeout || !flags.command.servers.empty())) {
    return absl::InvalidArgumentError("--server and --timeout need --try");
  }

  faults::Incident incident;
  for (const std::string& path : paths) {
    if (absl::Status status = ReadLog(path, incident); !status.ok())
      return status;
  }
  faults::LogPlan written = faults::PlanFor(incident);
  if (written.verdict == faults::LogPlan::Verdict::kNothingFound) {
    const std::string unread = faults::DescribeUnread(incident);
    Tell(absl::StrCat(
        "nothing found, so cannot tell the cause: no line was understood as a "
        "failed verb, a completion status or an event. A hang or corruption "
        "leaves no such line; record a trace, and "
        "use 'faultline from-trace'",
        unread.empty() ? "" : "\n", unread));
    return kExitFinding;
  }
  if (flags.tries) return TryCandidates(flags, incident, std::move(rest));
  const absl::StatusOr<faults::Plan> base = flags.plan.Load();
  if (!base.ok()) return base.status();
  written.plan.device = base->device;
  std::fputs(faults::FormatPlan(written.plan).c_str(), stdout);
  if (!written.warning.empty()) Tell(written.warning);
  return kExitClean;
}

}  // namespace

Command FromLogCommand() {
  const auto flags = std::make_shared<FromLogFlags>();
  return {
      {.name = "faultline from-log",
       .summary = "print a plan that repeats the failures in logs",
       .flags = {{"try", "",
                  "run the candidates on COMMAND, and keep the one that fits",
                  Into(flags->tries)},
                 ServerFlag(flags->command),
                 flags->plan.DeviceFlag(),
                 {"timeout", "DURATION", "for each run (20 times the first)",
                  Into(flags->timeout)}},
       .operands = Operands::kFilesAndCommand,
       .operand_name = "LOG",
       .example = "dmesg | faultline from-log job.log.gz - > incident.plan"},
      [flags](const Words& words) { return RunFromLog(*flags, words); }};
}

}  // namespace faultline::cli
