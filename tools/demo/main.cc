// faultline demo: the transport under its fault matrices, and then a bug found.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/flags/shared_flags.h"
#include "faults/report/report.h"
#include "faults/search/search.h"
#include "faults/testing/matrix.h"
#include "faults/testing/matrix_flags.h"
#include "faults/testing/matrix_subject.h"
#include "faults/testing/replay.h"
#include "tools/cli/command.h"
#include "tools/cli/commands.h"

namespace faultline::cli {
namespace {

constexpr absl::string_view kTransportMatrix =
    "Transport.ConnectTransferTeardown";
constexpr absl::string_view kWorkloadMatrix = "Transport.GeneratedWorkloads";
constexpr absl::string_view kExampleMatrix = "Session.ReleasesEverything";
// Above what the search wants to try, so that it leaves none out.
constexpr uint64_t kDemoSingles = 4000;

struct DemoFlags {
  faults::MatrixFlags matrix;
  uint64_t singles = kDemoSingles;
  std::optional<uint64_t> workloads;
};

void Say(absl::string_view text) {
  absl::PrintF("%s\n", text);
  std::fflush(stdout);
}

faults::SearchOptions SinglesAndMore(uint64_t singles) {
  return {.max_singles = singles,
          .max_pairs = singles / 8,
          .seeds = singles / 8,
          .all_faults = true};
}

// Prints the table and the failures.
absl::StatusOr<faults::SearchResult> ShowMatrix(absl::string_view name,
                                                faults::SearchOptions options,
                                                const DemoFlags& flags) {
  auto subject = faults::MatrixSubject::Create(*faults::FindMatrix(name));
  if (!subject.ok()) return subject.status();
  options.base.device = flags.matrix.plan.device;
  options.trace_failures = !flags.matrix.out.empty();
  options.progress = faults::ProgressPrinter();
  auto result = faults::Search(*subject, subject->Configure(options));
  if (!result.ok()) return result;

  const faults::ReportOptions report = {
      .title = std::string(name),
      .replay = absl::StrCat("faultline demo --replay=", name),
      .color = faults::WantsColor(STDOUT_FILENO)};
  Say(faults::FormatTable(*result, report));
  for (const faults::Failure& failure : result->failures) {
    Say(faults::FormatFailure(failure, report));
  }
  if (const std::string& out = flags.matrix.out; !out.empty()) {
    const auto plans = faults::WriteReport(*result, report, out, name);
    if (!plans.ok()) return plans.status();
    Say(absl::StrCat("The report is in ", out, ".\n"));
  }
  return result;
}

absl::StatusOr<int> RunDemo(const DemoFlags& flags) {
  // Unlike in a test, --device alone does not ask for one cell.
  faults::MatrixFlags cell = flags.matrix;
  cell.plan.device.clear();
  if (cell.replays()) {
    const absl::StatusOr<bool> clean = faults::ReplayCell(flags.matrix);
    if (!clean.ok()) return clean.status();
    return *clean ? kExitClean : kExitFinding;
  }
  const uint64_t workloads = flags.workloads.value_or(flags.singles / 8 + 1);
  Say("1. The production transport connects, transfers and tears down on two\n"
      "   simulated hosts. Each cell is one run with different faults.\n");
  const auto transport =
      ShowMatrix(kTransportMatrix, SinglesAndMore(flags.singles), flags);
  if (!transport.ok()) return transport.status();

  Say("2. Generated workloads: 2 to 8 hosts, any options and every public "
      "call,\n"
      "   without faults and with. A model holds each run to "
      "docs/promises.md.\n");
  const auto generated =
      ShowMatrix(kWorkloadMatrix,
                 {.max_singles = 0, .max_pairs = 0, .seeds = workloads}, flags);
  if (!generated.ok()) return generated.status();

  Say("3. The same search on examples/teardown_bug, which has a bug that no\n"
      "   run without faults can show.\n");
  const auto example =
      ShowMatrix(kExampleMatrix, SinglesAndMore(kDemoSingles), flags);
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

int DemoMain(const Words& words) {
  DemoFlags flags;
  faults::MatrixFlags& matrix = flags.matrix;
  faults::Usage usage = DemoCommand().usage;
  usage.flags = {
      matrix.plan.DeviceFlag(),
      {"singles", "N", "single faults to try on the transport (4000)",
       Into(flags.singles, 1)},
      {"workloads", "N", "workloads to generate (an eighth of that)",
       Into(flags.workloads, 1)},
      faults::OutFlag(matrix.out),
      matrix.ReplayFlag(),
      matrix.plan.PlanFlag("the plan of that cell"),
      matrix.plan.FaultFlag(),
      matrix.plan.SeedFlag(),
      faults::TraceFlag(matrix.trace)};
  usage.example = "faultline demo --out=/tmp/demo";
  return Execute({usage, [&](const Words&) { return RunDemo(flags); }}, words);
}

}  // namespace
}  // namespace faultline::cli

int main(int argc, char** argv) {
  return faultline::cli::DemoMain(faultline::cli::StartUp(argc, argv));
}
