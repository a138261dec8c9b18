// faultline demo: the transport under its fault matrices, and then a bug found.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/report/report.h"
#include "faults/search/search.h"
#include "faults/testing/matrix.h"
#include "faults/testing/matrix_subject.h"
#include "faults/testing/replay.h"
#include "tools/cli/command.h"

namespace faultline::cli {
namespace {

constexpr absl::string_view kTransportMatrix =
    "Transport.ConnectTransferTeardown";
constexpr absl::string_view kWorkloadMatrix = "Transport.GeneratedWorkloads";
constexpr absl::string_view kExampleMatrix = "Session.ReleasesEverything";
// Above what the search wants to try, so that it leaves none out.
constexpr uint64_t kDemoSingles = 4000;

void Say(absl::string_view text) {
  absl::PrintF("%s\n", text);
  std::fflush(stdout);
}

faults::SearchOptions SinglesAndMore(uint64_t singles) {
  return {
      .max_singles = singles, .max_pairs = singles / 8, .seeds = singles / 8};
}

// Prints the table and the failures.
absl::StatusOr<faults::SearchResult> ShowMatrix(absl::string_view name,
                                                faults::SearchOptions options,
                                                const Arguments& arguments) {
  auto subject = faults::MatrixSubject::Create(*faults::FindMatrix(name));
  if (!subject.ok()) return subject.status();
  options.base.device = arguments.Value("device").value_or("");
  options.progress = faults::ProgressPrinter();
  auto result = faults::Search(*subject, subject->Configure(options));
  if (!result.ok()) return result;

  const faults::ReportOptions report = {
      .title = std::string(name),
      .replay_command =
          [name](const faults::Plan& plan) {
            return absl::StrCat("faultline demo --replay=", name, " ",
                                faults::PlanFlags(plan));
          },
      .color = faults::WantsColor(STDOUT_FILENO)};
  Say(faults::FormatTable(*result, report));
  for (const faults::Failure& failure : result->failures) {
    Say(faults::FormatFailure(failure, report));
  }
  if (const auto out = arguments.Value("out")) {
    const auto plans = faults::WriteReport(*result, report, *out, name);
    if (!plans.ok()) return plans.status();
    Say(absl::StrCat("The report is in ", *out, ".\n"));
  }
  return result;
}

absl::StatusOr<int> ReplayDemoCell(const Arguments& arguments) {
  faults::MatrixFlags flags = {.replay = arguments.Value("replay").value_or(""),
                               .plan = arguments.Value("plan").value_or(""),
                               .faults = arguments.Values("fault"),
                               .device = arguments.Value("device").value_or(""),
                               .trace = arguments.Value("trace").value_or("")};
  const absl::StatusOr<uint64_t> seed = arguments.Number("seed", 0);
  if (!seed.ok()) return seed.status();
  if (arguments.Has("seed")) flags.seed = *seed;
  const absl::StatusOr<bool> clean = faults::ReplayCell(flags);
  if (!clean.ok()) return clean.status();
  return *clean ? kExitClean : kExitFinding;
}

absl::StatusOr<int> RunDemo(const Arguments& arguments) {
  for (const auto flag : {"replay", "plan", "fault", "seed", "trace"}) {
    if (arguments.Has(flag)) return ReplayDemoCell(arguments);
  }
  const absl::StatusOr<uint64_t> singles =
      arguments.Number("singles", kDemoSingles, 1);
  if (!singles.ok()) return singles.status();
  const absl::StatusOr<uint64_t> workloads =
      arguments.Number("workloads", *singles / 8 + 1, 1);
  if (!workloads.ok()) return workloads.status();
  Say("1. The production transport connects, transfers and tears down on two\n"
      "   simulated hosts. Each cell is one run with different faults.\n");
  const auto transport =
      ShowMatrix(kTransportMatrix, SinglesAndMore(*singles), arguments);
  if (!transport.ok()) return transport.status();

  Say("2. Generated workloads: 2 to 8 hosts, any options and every public "
      "call,\n"
      "   without faults and with. A model holds each run to "
      "docs/promises.md.\n");
  const auto generated = ShowMatrix(
      kWorkloadMatrix, {.max_singles = 0, .max_pairs = 0, .seeds = *workloads},
      arguments);
  if (!generated.ok()) return generated.status();

  Say("3. The same search on examples/teardown_bug, which has a bug that no\n"
      "   run without faults can show.\n");
  const auto example =
      ShowMatrix(kExampleMatrix, SinglesAndMore(kDemoSingles), arguments);
  if (!example.ok()) return example.status();
  if (example->failures.empty()) {
    Say("The search missed the example's bug.");
    return kExitFinding;
  }

  Say("4. That plan alone, in this process.\n");
  const absl::StatusOr<bool> clean = faults::ReplayPlan(
      *faults::FindMatrix(kExampleMatrix), example->failures.front().plan);
  if (!clean.ok()) return clean.status();
  Say(absl::StrFormat(
      "\nThe transport had %d findings in %d cells. The example's bug %s.",
      transport->total().findings + generated->total().findings,
      transport->total().total() + generated->total().total(),
      *clean ? "did not come again" : "was found, and came again"));
  return transport->failures.empty() && generated->failures.empty() && !*clean
             ? kExitClean
             : kExitFinding;
}

Command DemoCommand() {
  return {
      .name = "faultline demo",
      .summary = "run the transport's fault matrices, then find a planted bug",
      .flags = {{"device", "PROFILE", "the simulated device (default strict)"},
                {"singles", "N",
                 "single faults to try on the transport (4000)"},
                {"workloads", "N", "workloads to generate (an eighth of that)"},
                {"out", "DIR", "write the HTML reports and plans here"},
                {"replay", "MATRIX", "run only one cell of this matrix"},
                {"plan", "FILE", "the plan of that cell"},
                {"fault", "RULE", "a line to add to the plan", true},
                {"seed", "N", "the seed of that cell"},
                {"trace", "FILE", "write the trace of that cell"}},
      .example = "faultline demo --out=/tmp/demo",
      .run = RunDemo};
}

}  // namespace
}  // namespace faultline::cli

int main(int argc, char** argv) {
  return faultline::cli::Execute(faultline::cli::DemoCommand(),
                                 faultline::cli::StartUp(argc, argv));
}
