// faultline sweep and faultline shrink: the search, over any command.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "faults/flags/shared_flags.h"
#include "faults/plan/format.h"
#include "faults/plan/placement.h"
#include "faults/report/report.h"
#include "faults/search/failures.h"
#include "faults/search/search.h"
#include "faults/search/signature.h"
#include "tools/cli/command.h"
#include "tools/runner/command_subject.h"

namespace faultline::cli {
namespace {

using faults::FaultKind;

// What a NIC and its provider really do to a program. No stock program can be
// expected to survive a completion that is corrupted, lost or duplicated.
constexpr faults::FaultKinds kRealisticFaults = {
    FaultKind::kCallError,       FaultKind::kCompletionError,
    FaultKind::kCompletionDelay, FaultKind::kPacket,
    FaultKind::kDevice,          FaultKind::kPause};

constexpr uint64_t kDefaultSeeds = 300;
constexpr size_t kCellsForEachRepeat = 50;
constexpr size_t kDeterministicReplays = 4;
constexpr size_t kRealTimeReplays = 10;

// The flags of both commands.
struct SweepFlags {
  Flag TimeoutFlag() {
    return {"timeout", "DURATION", "a run that takes longer is a hang (10s)",
            Into(timeout)};
  }

  Flag HandledExitFlag() {
    return {"handled-exit", "LIST",
            "the only statuses that count as handling a fault, such as 0,1",
            [this](const std::string& list) {
              for (const absl::string_view word : absl::StrSplit(list, ',')) {
                int status = 0;
                if (!absl::SimpleAtoi(word, &status) || status < 0 ||
                    status > 255) {
                  return absl::InvalidArgumentError("statuses from 0 to 255");
                }
                command.handled_exits.insert(status);
              }
              return absl::OkStatus();
            }};
  }

  Flag DeterministicFlag() {
    return {"deterministic", "", "never fall back to real time",
            Into(deterministic)};
  }

  Flag RealTimeFlag() {
    return {"real-time", "",
            "let the kernel order the threads, on the real clock",
            Into(real_time)};
  }

  runner::RunRequest CommandFor(const Words& words) const {
    runner::RunRequest options = command;
    options.command = words;
    options.timeout = timeout.value_or(absl::Seconds(10));
    return options;
  }

  runner::RunRequest command;
  std::optional<absl::Duration> timeout;
  faults::PlanSource plan;
  std::optional<uint64_t> depth;
  std::optional<uint64_t> jobs;
  uint64_t max_cells = 2000;
  std::optional<uint64_t> seeds;
  bool all_faults = false;
  bool deterministic = false;
  bool real_time = false;
  std::string out;
};

// Whether the search is deterministic. If it cannot be, says why.
absl::StatusOr<bool> ChooseClock(const SweepFlags& flags,
                                 const runner::RunRequest& command,
                                 const faults::Plan& plan, int jobs) {
  const bool insist = flags.deterministic || faults::NeedsDeterminism(plan);
  if (flags.real_time) {
    if (!insist) return false;
    return absl::InvalidArgumentError(
        "--real-time goes neither with --deterministic, nor with a plan that "
        "has pauses or bootstrap faults");
  }
  const absl::StatusOr<std::string> obstacle =
      runner::ObstacleToDeterminism(command, plan, jobs, insist);
  if (!obstacle.ok()) return obstacle.status();
  if (obstacle->empty()) return true;
  if (insist) return absl::UnimplementedError(*obstacle);
  std::fprintf(stderr, "faultline: using real time, and trying no orders: %s\n",
               obstacle->c_str());
  return false;
}

// Also sets the command's clock.
absl::StatusOr<faults::SearchOptions> SearchFromFlags(
    const SweepFlags& flags, runner::RunRequest& command) {
  absl::StatusOr<faults::Plan> plan = flags.plan.Load();
  if (!plan.ok()) return plan.status();
  const absl::Status fits = faults::CheckPlan(*plan, faults::Target::kRunner);
  if (!fits.ok()) return fits;
  if (flags.real_time) plan->deterministic = false;
  auto jobs = static_cast<int>(flags.jobs.value_or(0));
  if (jobs == 0) jobs = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  const absl::StatusOr<bool> deterministic =
      ChooseClock(flags, command, *plan, jobs);
  if (!deterministic.ok()) return deterministic.status();
  plan->deterministic = command.deterministic = *deterministic;
  return faults::SearchOptions{
      .base = *std::move(plan),
      .move_base_rules = true,
      .kinds =
          flags.all_faults ? faults::FaultKinds::Default() : kRealisticFaults,
      .depth = static_cast<int>(flags.depth.value_or(1)),
      .samples_per_site = 3,
      .max_singles = flags.max_cells,
      .max_pairs = flags.max_cells,
      .seeds = flags.seeds.value_or(
          *deterministic ? std::min(kDefaultSeeds, flags.max_cells) : 0),
      .repeat_every = *deterministic ? kCellsForEachRepeat : 0,
      .workers = {.jobs = jobs,
                  .cell_timeout = 2 * command.timeout + absl::Seconds(10)},
      .progress = faults::ProgressPrinter(),
      .replays = *deterministic ? kDeterministicReplays : kRealTimeReplays};
}

faults::ReportOptions ReportFor(const runner::RunRequest& command, int stream) {
  const std::string words = absl::StrJoin(
      command.command, " ",
      [](std::string* out, auto& word) { *out += faults::ShellQuote(word); });
  return {.title = words,
          .replay = absl::StrCat(
              "faultline run", command.deterministic ? " --deterministic" : "",
              command.leaks ? " --leaks" : ""),
          .replay_operands = "-- " + words,
          .color = faults::WantsColor(stream)};
}

absl::StatusOr<int> RunSweep(const SweepFlags& flags, const Words& words) {
  runner::RunRequest command = flags.CommandFor(words);
  auto options = SearchFromFlags(flags, command);
  if (!options.ok()) return options.status();
  const bool share_ports = options->workers.jobs > 1 && !command.deterministic;
  const bool isolate =
      share_ports && runner::WorksIsolated(command, options->base);
  if (share_ports && !isolate) {
    options->workers.jobs = 1;
    std::fputs(
        "faultline: running one cell at a time: the command fails, at least "
        "in a network namespace of its own\n",
        stderr);
  }
  runner::CommandSubject subject(command, isolate);
  const auto result = faults::Search(subject, *options);
  if (!result.ok()) return result.status();
  if (result->tested_nothing()) {
    return absl::InvalidArgumentError(
        "the command made no call that can fail; is it linked statically, or "
        "does it clear LD_LIBRARY_PATH?");
  }

  for (const faults::Failure& failure : result->failures) {
    const auto report = ReportFor(command, STDERR_FILENO);
    std::fprintf(stderr, "%s\n", FormatFailure(failure, report).c_str());
  }
  const auto report = ReportFor(command, STDOUT_FILENO);
  std::fputs(FormatTable(*result, report).c_str(), stdout);
  const auto plans = WriteReport(*result, report, flags.out, "sweep");
  if (!plans.ok()) return plans.status();
  // That a run did not repeat is no bug of the command's.
  const auto is_bug = [](const faults::Failure& failure) {
    return failure.findings.front().check != faults::kDeterminismCheck;
  };
  return std::ranges::any_of(result->failures, is_bug) ? kExitFinding
                                                       : kExitClean;
}

// A seed means another order once the program has changed. Looks for pauses
// that bring the same failure without one.
absl::Status ReplaceSeed(faults::Subject& subject,
                         faults::SearchOptions options,
                         faults::Failure& failure) {
  options.base = failure.plan;
  options.base.seed.reset();
  for (faults::Rule& rule : options.base.rules) rule.optional = true;
  options.move_base_rules = false;
  options.kinds = {FaultKind::kPause};
  options.repeat_every = 0;
  absl::StatusOr<faults::SearchResult> result =
      faults::Search(subject, options);
  if (!result.ok()) return result.status();
  for (faults::Failure& found : result->failures) {
    if (faults::SignatureOf(found.findings) ==
        faults::SignatureOf(failure.findings)) {
      for (size_t i = 0; i < failure.plan.rules.size(); ++i) {
        found.plan.rules[i].optional = failure.plan.rules[i].optional;
      }
      failure = std::move(found);
      break;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> RunShrink(const SweepFlags& flags, const Words& words) {
  if (!flags.plan.has_text() && !flags.plan.seed) {
    return absl::InvalidArgumentError("give the plan to shrink with --plan");
  }
  runner::RunRequest command = flags.CommandFor(words);
  auto options = SearchFromFlags(flags, command);
  if (!options.ok()) return options.status();
  if (!command.deterministic) options->workers.jobs = 1;
  runner::CommandSubject subject(command, /*isolate=*/false);
  auto failure = faults::Shrink(subject, options->base, *options);
  if (!failure.ok()) return failure.status();
  if (!failure->has_value()) {
    return absl::InvalidArgumentError(
        "the plan brings no finding, so there is nothing to shrink; if the "
        "failure is an exit status, add --handled-exit=0");
  }
  faults::Failure& shrunk = **failure;
  if (command.deterministic && shrunk.plan.seed.value_or(0) != 0) {
    if (absl::Status status = ReplaceSeed(subject, *options, shrunk);
        !status.ok()) {
      return status;
    }
  }
  absl::FPrintF(stderr, "%s\nThe plan replayed %d times of %d.\n",
                shrunk.findings.front().ToString(), shrunk.replays,
                shrunk.replays_tried);
  std::fputs(faults::FormatPlan(shrunk.plan).c_str(), stdout);
  return kExitClean;
}

}  // namespace

Command SweepCommand() {
  const auto flags = std::make_shared<SweepFlags>();
  return {
      {.name = "faultline sweep",
       .summary = "try each fault on a command, and report what breaks it",
       .flags = {faults::DepthFlag(flags->depth),
                 faults::LeaksFlag(flags->command.leaks),
                 flags->plan.DeviceFlag(),
                 faults::JobsFlag(flags->jobs),
                 flags->TimeoutFlag(),
                 flags->plan.PlanFlag("apply this plan in every run"),
                 flags->HandledExitFlag(),
                 faults::OutFlag(flags->out),
                 {"max-cells", "N", "sample beyond this many at a depth (2000)",
                  Into(flags->max_cells, 1, 1'000'000)},
                 {"seeds", "N",
                  "runs in random orders (300, or --max-cells if less)",
                  Into(flags->seeds, 0, 100'000'000)},
                 flags->DeterministicFlag(),
                 flags->RealTimeFlag(),
                 {"all-faults", "",
                  "add lost and corrupted completions, events and dead links",
                  Into(flags->all_faults)}},
       .operands = Operands::kCommand,
       .operand_name = "COMMAND",
       .example = "faultline sweep --leaks --out=plans -- ibv_devinfo"},
      [flags](const Words& words) { return RunSweep(*flags, words); }};
}

Command ShrinkCommand() {
  const auto flags = std::make_shared<SweepFlags>();
  return {{.name = "faultline shrink",
           .summary = "print the smallest plan that fails the same way",
           .flags = {flags->plan.PlanFlag("the plan that fails"),
                     flags->plan.FaultFlag(), flags->plan.SeedFlag(),
                     flags->DeterministicFlag(), flags->RealTimeFlag(),
                     faults::LeaksFlag(flags->command.leaks),
                     flags->plan.DeviceFlag(), flags->TimeoutFlag(),
                     flags->HandledExitFlag()},
           .operands = Operands::kCommand,
           .operand_name = "COMMAND",
           .example = "faultline shrink --plan=incident.plan -- ./my_test"},
          [flags](const Words& words) { return RunShrink(*flags, words); }};
}

}  // namespace faultline::cli
