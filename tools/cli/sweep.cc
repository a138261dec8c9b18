// faultline sweep and faultline shrink: the search, over any command.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "faults/flags/search_flags.h"
#include "faults/flags/shared_flags.h"
#include "faults/plan/format.h"
#include "faults/plan/placement.h"
#include "faults/report/report.h"
#include "faults/report/results.h"
#include "faults/report/summary.h"
#include "faults/search/search.h"
#include "faults/search/signature.h"
#include "faults/search/workers.h"
#include "text/output_file.h"
#include "tools/cli/command.h"
#include "tools/cli/service_flags.h"
#include "tools/runner/command_subject.h"

namespace faultline::cli {
namespace {

using faults::FaultKind;

// What befalls a service in the field. --all-faults adds the rest.
constexpr faults::FaultKinds kUsualFaults = {FaultKind::kCallError,
                                             FaultKind::kCompletionError,
                                             FaultKind::kCompletionDelay,
                                             FaultKind::kPacket,
                                             FaultKind::kBootstrap,
                                             FaultKind::kConnection,
                                             FaultKind::kPort,
                                             FaultKind::kDevice,
                                             FaultKind::kKill,
                                             FaultKind::kPause};

constexpr uint64_t kDefaultMaxCells = 2000;
constexpr uint64_t kMostCells = 1'000'000;
// The steps of a cell with servers, each of which has the whole time limit.
constexpr int kStepsOfAService = 8;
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
  std::optional<uint64_t> max_cells;
  std::optional<uint64_t> seeds;
  faults::SearchFlags search;
  bool deterministic = false;
  bool real_time = false;
  std::string out;
  std::string json;
  std::string junit;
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
  if (jobs == 0) jobs = faults::UsableCores();
  const absl::StatusOr<bool> deterministic =
      ChooseClock(flags, command, *plan, jobs);
  if (!deterministic.ok()) return deterministic.status();
  plan->deterministic = command.deterministic = *deterministic;
  const uint64_t max_cells = flags.max_cells.value_or(
      flags.search.budget ? kMostCells : kDefaultMaxCells);
  // It may be run twice, and wait for another worker in between.
  const int limits = (command.servers.empty() ? 1 : kStepsOfAService) *
                     (1 + 2 * runner::CommandSubject::kTimeLimitsOfADoubt);
  faults::SearchOptions options = {
      .base = *std::move(plan),
      .move_base_rules = true,
      .kinds = flags.search.all_faults ? faults::FaultKinds::Default()
                                       : kUsualFaults,
      .depth = static_cast<int>(flags.depth.value_or(1)),
      .samples_per_site = 3,
      .max_singles = max_cells,
      .max_pairs = max_cells,
      .seeds = flags.seeds.value_or(
          *deterministic ? std::min(kDefaultSeeds, max_cells) : 0),
      .repeat_every = *deterministic ? kCellsForEachRepeat : 0,
      .workers = {.jobs = jobs,
                  .cell_timeout =
                      limits * command.timeout + absl::Seconds(10) +
                      command.settle.value_or(absl::ZeroDuration())},
      .progress = faults::ProgressPrinter(),
      .replays = *deterministic ? kDeterministicReplays : kRealTimeReplays};
  flags.search.ApplyTo(options);
  return options;
}

faults::ReportOptions ReportFor(const runner::RunRequest& command, int stream) {
  const std::string words = absl::StrJoin(
      command.command, " ",
      [](std::string* out, auto& word) { *out += faults::ShellQuote(word); });
  std::string servers;
  for (const std::string& server : command.servers) {
    absl::StrAppend(&servers, "--server=", faults::ShellQuote(server), " ");
  }
  const std::string settle =
      command.settle ? " --settle=" + faults::FormatTime(*command.settle) : "";
  return {
      .title = servers.empty() ? words : absl::StrCat(servers, "-- ", words),
      .replay = absl::StrCat(
          "faultline run", command.deterministic ? " --deterministic" : "",
          command.leaks ? " --leaks" : "",
          command.servers_stay ? " --servers-stay" : "", settle),
      .replay_operands = absl::StrCat(servers, "-- ", words),
      .color = faults::WantsColor(stream),
      .may_not_repeat = true};
}

// What a cell's result depends on, beside its plan.
faults::JournalOptions JournalFor(const runner::RunRequest& command) {
  const faults::ReportOptions words = ReportFor(command, -1);
  faults::JournalOptions journal = {
      .settings = absl::StrCat(words.replay, words.replay_operands,
                               absl::StrJoin(command.handled_exits, ","),
                               absl::FormatDuration(command.timeout))};
  for (const auto* list : {&command.command, &command.servers}) {
    for (const std::string& line : *list) {
      journal.files.insert(line);
      for (const absl::string_view word : absl::StrSplit(line, ' ')) {
        journal.files.emplace(word);
      }
    }
  }
  return journal;
}

// A limit that names nothing would let the sweep pass without testing that.
absl::Status CheckTested(const faults::SearchResult& result,
                         const faults::SearchFlags& flags) {
  if (!result.failures.empty()) return absl::OkStatus();
  if (result.hosts.empty()) {
    return absl::InvalidArgumentError(
        "the command made no call that can fail; is it linked statically, or "
        "does it clear LD_LIBRARY_PATH?");
  }
  for (const auto& [noun, wanted, seen] :
       {std::tuple("host", &flags.scope.hosts, &result.hosts),
        std::tuple("program", &flags.scope.programs, &result.programs)}) {
    for (const std::string& name : wanted->only) {
      if (seen->contains(name)) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "no ", noun, " called '", name, "' called a verb; the run had ",
          absl::StrJoin(*seen, ", ")));
    }
  }
  if (result.tested_nothing()) {
    return absl::InvalidArgumentError(
        "the command has no site for the verbs and kinds that are allowed");
  }
  if (result.out_of_time && result.total().total() == 0) {
    return absl::InvalidArgumentError(
        "the budget ran out before the first fault");
  }
  return absl::OkStatus();
}

absl::Status WriteResults(const SweepFlags& flags, const std::string& name,
                          const faults::SearchResult& result,
                          const faults::ReportOptions& report) {
  absl::Status status = WriteReport(result, report, flags.out, name).status();
  if (!flags.json.empty()) {
    status.Update(WriteOutput(flags.json, FormatJson(result, report)));
  }
  if (!flags.junit.empty()) {
    status.Update(WriteOutput(flags.junit, FormatJunit(result, report)));
  }
  if (report.known != nullptr && report.known->learns()) {
    status.Update(report.known->Save());
  }
  return status;
}

// Whether its cells need namespaces. Lowers the jobs to 1 if it cannot have
// them.
bool Isolate(const runner::RunRequest& command,
             faults::SearchOptions& options) {
  if (options.workers.jobs == 1 || command.deterministic) return false;
  if (runner::WorksIsolated(command, options.base)) return true;
  options.workers.jobs = 1;
  std::fputs(
      "faultline: running one cell at a time: the command fails, at least "
      "in a network namespace of its own\n",
      stderr);
  return false;
}

absl::StatusOr<int> RunSweep(const SweepFlags& flags, const Words& words) {
  const absl::Time start = absl::Now();
  const faults::SearchFlags& search = flags.search;
  if (search.resume && flags.out.empty()) {
    return absl::InvalidArgumentError("--resume needs --out");
  }
  auto known = search.LoadKnown();
  if (!known.ok()) return known.status();
  const std::string name =
      search.shards == 1
          ? "sweep"
          : absl::StrCat("sweep.", search.shard + 1, "_of_", search.shards);
  const absl::StatusOr<std::string> stem =
      faults::PrepareReport(flags.out, name);
  if (!stem.ok()) return stem.status();

  runner::RunRequest command = flags.CommandFor(words);
  auto options = SearchFromFlags(flags, command);
  if (!options.ok()) return options.status();
  runner::CommandSubject subject(command, Isolate(command, *options));
  options->known = *known ? &**known : nullptr;
  options->shard = search.shard;
  options->shards = search.shards;
  options->trace_failures = !stem->empty();
  options->journal = JournalFor(command);
  options->journal.resume = search.resume;
  if (!flags.out.empty()) options->journal.path = *stem + ".journal";
  options->budget =
      std::max(options->budget - (absl::Now() - start), absl::ZeroDuration());
  const auto result = faults::Search(subject, *options);
  if (!result.ok()) return result.status();
  if (absl::Status tested = CheckTested(*result, search); !tested.ok())
    return tested;

  for (const faults::Failure& failure : result->failures) {
    const auto report = ReportFor(command, STDERR_FILENO);
    std::fprintf(stderr, "%s\n", FormatFailure(failure, report).c_str());
  }
  auto report = ReportFor(command, STDOUT_FILENO);
  report.known = options->known;
  std::fputs(FormatTable(*result, report).c_str(), stdout);
  const absl::Status written = WriteResults(flags, name, *result, report);
  if (!written.ok()) return written;
  if (*known) {
    const bool partial = result->out_of_time || search.shards > 1 ||
                         search.limits_faults() ||
                         result->total().total() == 0 ||
                         result->singles.possible > options->max_singles;
    std::fputs(FormatKnownChanges(**known, partial).c_str(), stdout);
  }
  return Passes(*result, report) ? kExitClean : kExitFinding;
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
                faults::DescribeFindings(shrunk), shrunk.replays,
                shrunk.replays_tried);
  std::fputs(faults::FormatPlan(shrunk.plan).c_str(), stdout);
  return kExitClean;
}

}  // namespace

Command SweepCommand() {
  const auto flags = std::make_shared<SweepFlags>();
  Command command = {
      {.name = "faultline sweep",
       .summary = "try each fault on a command, and report what breaks it",
       .flags = {ServerFlag(flags->command),
                 SettleFlag(flags->command),
                 ServersStayFlag(flags->command),
                 faults::DepthFlag(flags->depth),
                 faults::LeaksFlag(flags->command.leaks),
                 flags->plan.DeviceFlag(),
                 faults::JobsFlag(flags->jobs),
                 flags->TimeoutFlag(),
                 flags->plan.PlanFlag("apply this plan in every run"),
                 flags->HandledExitFlag(),
                 faults::OutFlag(flags->out),
                 {"json", "FILE", "write the results there",
                  faults::IntoPath(flags->json)},
                 {"junit", "FILE", "the same, as JUnit XML",
                  faults::IntoPath(flags->junit)},
                 {"max-cells", "N",
                  "sample beyond this many at a depth (2000, without a budget)",
                  Into(flags->max_cells, 1, kMostCells)},
                 {"seeds", "N",
                  "runs in random orders (300, or --max-cells if less)",
                  Into(flags->seeds, 0, 100'000'000)},
                 flags->DeterministicFlag(),
                 flags->RealTimeFlag()},
       .operands = Operands::kCommand,
       .operand_name = "COMMAND",
       .example = "faultline sweep --leaks --out=plans -- ibv_devinfo"},
      [flags](const Words& words) { return RunSweep(*flags, words); }};
  for (Flag& flag : flags->search.Flags()) {
    command.usage.flags.push_back(std::move(flag));
    if (command.usage.flags.back().name == "hosts") {
      command.usage.flags.push_back(flags->search.ProgramsFlag());
    }
  }
  return command;
}

Command ShrinkCommand() {
  const auto flags = std::make_shared<SweepFlags>();
  return {
      {.name = "faultline shrink",
       .summary = "print the smallest plan that fails the same way",
       .flags = {flags->plan.PlanFlag("the plan that fails"),
                 flags->plan.FaultFlag(), flags->plan.SeedFlag(),
                 flags->DeterministicFlag(), flags->RealTimeFlag(),
                 faults::LeaksFlag(flags->command.leaks),
                 flags->plan.DeviceFlag(), flags->TimeoutFlag(),
                 flags->HandledExitFlag(), ServerFlag(flags->command),
                 SettleFlag(flags->command), ServersStayFlag(flags->command)},
       .operands = Operands::kCommand,
       .operand_name = "COMMAND",
       .example = "faultline shrink --plan=incident.plan -- ./my_test"},
      [flags](const Words& words) { return RunShrink(*flags, words); }};
}

}  // namespace faultline::cli
