#include "tools/runner/command_subject.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "faults/search/signature.h"
#include "faults/search/workers.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

constexpr absl::Duration kShortPatience = absl::Milliseconds(60);
constexpr absl::Duration kLongPatience = absl::Seconds(2);

bool WriteProcFile(const char* path, const std::string& text) {
  const Fd file(open(path, O_WRONLY | O_CLOEXEC));
  return write(file.get(), text.data(), text.size()) > 0;
}

// Keeps the user's ids. The namespace has only a loopback interface.
absl::Status EnterNetworkNamespace() {
  const std::string user = absl::StrCat(getuid(), " ", getuid(), " 1");
  const std::string group = absl::StrCat(getgid(), " ", getgid(), " 1");
  if (unshare(CLONE_NEWNET) != 0 &&
      (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 ||
       !WriteProcFile("/proc/self/uid_map", user) ||
       !WriteProcFile("/proc/self/setgroups", "deny") ||
       !WriteProcFile("/proc/self/gid_map", group))) {
    return sim::remote::SystemError("make a network namespace");
  }
  const Fd control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq loopback = {};
  std::strcpy(loopback.ifr_name, "lo");  // NOLINT: it fits.
  loopback.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  if (ioctl(control.get(), SIOCSIFFLAGS, &loopback) != 0) {
    return sim::remote::SystemError("bring up the loopback interface");
  }
  return absl::OkStatus();
}

std::string Quoted(const std::string& output) {
  if (output.empty()) return "";
  std::string text = "\n  the end of its output:";
  for (const absl::string_view line :
       absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    absl::StrAppend(&text, "\n    | ", line);
  }
  return text;
}

}  // namespace

// A stall is not proof of a hang: a loop may count its turns or read the cycle
// counter, and a socket may have a time limit. So each new kind is run again
// with more patience, and if it then goes on, so are all later cells.
absl::StatusOr<RunOutcome> CommandSubject::RunPatiently(RunRequest request) {
  if (!has_hidden_deadline_) {
    request.patience = kShortPatience;
    absl::StatusOr<RunOutcome> outcome = RunCommand(request);
    if (!outcome.ok() || !outcome->stalled ||
        !confirmed_hangs_.insert(faults::SignatureOf(outcome->findings))
             .second) {
      return outcome;
    }
  }
  request.patience = std::min(kLongPatience, request.timeout / 2);
  absl::StatusOr<RunOutcome> outcome = RunCommand(request);
  // An exit status that is a finding also shows that it went on.
  if (outcome.ok() && (outcome->findings.empty() || outcome->exit_status)) {
    has_hidden_deadline_ = true;
  }
  return outcome;
}

absl::StatusOr<faults::RunResult> CommandSubject::Run(
    const faults::Plan& plan, const faults::RunOptions& options) {
  if (isolate_ && std::exchange(isolated_, getpid()) != getpid()) {
    if (absl::Status status = EnterNetworkNamespace(); !status.ok())
      return status;
  }
  RunRequest request = command_;
  request.plan = plan;
  request.log_sites = options.log_sites;
  request.cell = true;
  absl::StatusOr<RunOutcome> outcome = RunPatiently(std::move(request));
  if (!outcome.ok()) return outcome.status();

  faults::RunResult result = {.findings = std::move(outcome->findings),
                              .log = std::move(outcome->log)};
  const int status = outcome->exit_status.value_or(0);
  if (outcome->only_servers_left) {
    result.clean_failure = "a server was left waiting for its first peer";
  } else if (status != 0 && result.findings.empty()) {
    result.clean_failure =
        absl::StrCat("the command exited with status ", status);
  }
  if (!result.findings.empty()) {
    std::string& details = result.findings.front().details;
    details += Quoted(outcome->output)
                   .substr(details.empty() && !outcome->output.empty() ? 1 : 0);
  } else if (!result.clean_failure.empty()) {
    result.clean_failure += Quoted(outcome->output);
  }
  return result;
}

bool WorksIsolated(const RunRequest& command, const faults::Plan& plan) {
  const auto jobs = faults::RunJobs(
      1,
      [&](size_t, std::string& verdict) {
        const auto result =
            CommandSubject(command, /*isolate=*/true).Run(plan, {});
        if (result.ok() && result->findings.empty() &&
            result->clean_failure.empty()) {
          verdict = "1";
        }
        return true;
      },
      {.cell_timeout = absl::InfiniteDuration()}, [](size_t) {});
  return jobs.ok() && jobs->front().end == faults::JobResult::End::kReturned &&
         !jobs->front().bytes.empty();
}

}  // namespace faultline::runner
