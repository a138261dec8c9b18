// The commands that read a trace: from-trace, replay and report.
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "faults/plan/format.h"
#include "faults/trace/diagnosis.h"
#include "faults/trace/pcap.h"
#include "faults/trace/recording.h"
#include "faults/trace/story.h"
#include "faults/trace/timeline.h"
#include "faults/trace/to_plan.h"
#include "faults/trace/wording.h"
#include "tools/cli/command.h"
#include "transport/verbs/recorder/json_line.h"

namespace faultline::cli {
namespace {

using faults::Diagnosis;
using faults::Recording;

constexpr Flag kStandInFlag = {
    "device", "PROFILE",
    "the profile to replay on; by default the nearest to the trace"};

// Reads and diagnoses the trace that `arguments` name, for `kUse`.
template <absl::StatusOr<int> (*kUse)(const Arguments&, const Recording&,
                                      const Diagnosis&)>
absl::StatusOr<int> WithTrace(const Arguments& arguments) {
  const absl::StatusOr<Recording> recording =
      Recording::From(faults::LoadTrace(arguments.operands().front()));
  if (!recording.ok()) return recording.status();
  const absl::StatusOr<Diagnosis> diagnosis =
      faults::Diagnose(*recording, arguments.Value("device").value_or(""));
  if (!diagnosis.ok()) return diagnosis.status();
  return kUse(arguments, *recording, *diagnosis);
}

absl::StatusOr<int> PrintPlan(const Arguments&, const Recording& recording,
                              const Diagnosis& diagnosis) {
  const faults::Plan plan = faults::PlanFromTrace(recording, diagnosis);
  std::fputs(faults::FormatPlan(plan).c_str(), stdout);
  if (recording.trace().cut_off) {
    std::fputs(
        "faultline: the trace is cut off; it was read to its last whole line\n",
        stderr);
  }
  if (diagnosis.steps.empty()) {
    std::fputs("faultline: nothing in this trace went wrong\n", stderr);
  }
  return kExitClean;
}

absl::StatusOr<int> PrintReplay(const Arguments&, const Recording& recording,
                                const Diagnosis& diagnosis) {
  std::fputs(faults::TellReplay(recording, diagnosis).c_str(), stdout);
  std::fflush(stdout);
  const faults::Replay& replay = diagnosis.replay;
  for (const sim::Finding& finding : replay.findings) {
    std::fprintf(stderr, "%s\n", faults::Printable(finding.ToString()).c_str());
  }
  return replay.first_difference || !replay.findings.empty() ? kExitFinding
                                                             : kExitClean;
}

bool IsSameFile(const std::string& one, const std::string& other) {
  struct stat first = {};
  struct stat second = {};
  return stat(one.c_str(), &first) == 0 && stat(other.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

absl::Status Save(const Arguments& arguments, const std::string& path,
                  const absl::StatusOr<std::string>& bytes) {
  if (!bytes.ok()) return bytes.status();
  if (IsSameFile(path, arguments.operands().front())) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " is the trace itself"));
  }
  const int fd = internal::CreateTraceFile(path.c_str());
  int error = fd < 0 ? errno : internal::WriteFully(fd, *bytes);
  if (fd >= 0 && close(fd) != 0 && error == 0) error = errno;
  if (error == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path));
}

absl::StatusOr<int> PrintReport(const Arguments& arguments,
                                const Recording& recording,
                                const Diagnosis& diagnosis) {
  std::fputs(faults::TellStory(recording, diagnosis).c_str(), stdout);
  std::fflush(stdout);
  absl::Status status;
  if (const std::optional<std::string> path = arguments.Value("html")) {
    status.Update(
        Save(arguments, *path, faults::TimelinePage(recording, diagnosis)));
  }
  if (const std::optional<std::string> path = arguments.Value("pcap")) {
    status.Update(
        Save(arguments, *path, faults::PacketCapture(recording.trace())));
  }
  if (!status.ok()) return status;
  return kExitClean;
}

}  // namespace

Command FromTraceCommand() {
  return {.name = "faultline from-trace",
          .summary =
              "print a plan that injects a trace's causes and expects the rest",
          .flags = {kStandInFlag},
          .operands = Operands::kOne,
          .operand_name = "TRACE",
          .example = "faultline from-trace crash.trace > crash.plan",
          .run = WithTrace<PrintPlan>};
}

Command ReplayCommand() {
  return {.name = "faultline replay",
          .summary =
              "repeat a trace's set-up and teardown calls, without the program",
          .flags = {kStandInFlag},
          .operands = Operands::kOne,
          .operand_name = "TRACE",
          .example = "faultline replay crash.trace",
          .run = WithTrace<PrintReplay>};
}

Command ReportCommand() {
  return {.name = "faultline report",
          .summary = "tell a trace's story, first cause first",
          .flags = {{"html", "FILE", "also write a timeline, as one page"},
                    {"pcap", "FILE",
                     "also write a simulated run's packets, as RoCEv2"},
                    kStandInFlag},
          .operands = Operands::kOne,
          .operand_name = "TRACE",
          .example = "faultline report crash.trace --html=crash.html",
          .run = WithTrace<PrintReport>};
}

}  // namespace faultline::cli
