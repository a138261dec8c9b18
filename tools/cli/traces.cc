// The commands that read a trace: from-trace, replay and report.
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <utility>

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

struct TraceFlags {
  std::string device;
  std::string html;
  std::string pcap;
};

// Adds to `usage` what the three commands share. Running the command reads and
// diagnoses its trace, for `use`.
Command TraceCommand(
    faults::Usage usage, const std::shared_ptr<TraceFlags>& flags,
    std::function<absl::StatusOr<int>(const Recording&, const Diagnosis&)>
        use) {
  usage.flags.push_back(
      {"device", "PROFILE",
       "the profile to replay on; by default the nearest to the trace",
       Into(flags->device)});
  usage.operands = Operands::kOne;
  usage.operand_name = "TRACE";
  const auto run = [flags, use](const Words& operands) -> absl::StatusOr<int> {
    const absl::StatusOr<Recording> recording =
        Recording::From(faults::LoadTrace(operands.front()));
    if (!recording.ok()) return recording.status();
    const absl::StatusOr<Diagnosis> diagnosis =
        faults::Diagnose(*recording, flags->device);
    if (!diagnosis.ok()) return diagnosis.status();
    return use(*recording, *diagnosis);
  };
  return {std::move(usage), run};
}

int PrintPlan(const Recording& recording, const Diagnosis& diagnosis) {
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

int PrintReplay(const Recording& recording, const Diagnosis& diagnosis) {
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

absl::Status Save(const Recording& recording, const std::string& path,
                  const absl::StatusOr<std::string>& bytes) {
  if (!bytes.ok()) return bytes.status();
  if (IsSameFile(path, recording.trace().source)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " is the trace itself"));
  }
  const int fd = internal::CreateTraceFile(path.c_str());
  int error = fd < 0 ? errno : internal::WriteFully(fd, *bytes);
  if (fd >= 0 && close(fd) != 0 && error == 0) error = errno;
  if (error == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path));
}

absl::StatusOr<int> PrintReport(const TraceFlags& flags,
                                const Recording& recording,
                                const Diagnosis& diagnosis) {
  std::fputs(faults::TellStory(recording, diagnosis).c_str(), stdout);
  std::fflush(stdout);
  absl::Status status;
  if (!flags.html.empty()) {
    status.Update(Save(recording, flags.html,
                       faults::TimelinePage(recording, diagnosis)));
  }
  if (!flags.pcap.empty()) {
    status.Update(
        Save(recording, flags.pcap, faults::PacketCapture(recording.trace())));
  }
  if (!status.ok()) return status;
  return kExitClean;
}

}  // namespace

Command FromTraceCommand() {
  return TraceCommand(
      {.name = "faultline from-trace",
       .summary =
           "print a plan that injects a trace's causes and expects the rest",
       .example = "faultline from-trace crash.trace > crash.plan"},
      std::make_shared<TraceFlags>(), PrintPlan);
}

Command ReplayCommand() {
  return TraceCommand(
      {.name = "faultline replay",
       .summary =
           "repeat a trace's set-up and teardown calls, without the program",
       .example = "faultline replay crash.trace"},
      std::make_shared<TraceFlags>(), PrintReplay);
}

Command ReportCommand() {
  const auto flags = std::make_shared<TraceFlags>();
  return TraceCommand(
      {.name = "faultline report",
       .summary = "tell a trace's story, first cause first",
       .flags = {{"html", "FILE", "also write a timeline, as one page",
                  Into(flags->html)},
                 {"pcap", "FILE",
                  "also write a simulated run's packets, as RoCEv2",
                  Into(flags->pcap)}},
       .example = "faultline report crash.trace --html=crash.html"},
      flags, std::bind_front(PrintReport, std::cref(*flags)));
}

}  // namespace faultline::cli
