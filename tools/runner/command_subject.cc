#include "tools/runner/command_subject.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "faults/search/cell_runner.h"
#include "faults/search/failures.h"
#include "faults/search/signature.h"
#include "faults/search/stable_hash.h"
#include "faults/search/workers.h"
#include "tools/runner/conductor_protocol.h"
#include "tools/runner/pause_sites.h"
#include "verbs_sim/process/namespaces.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

constexpr absl::Duration kShortPatience = absl::Milliseconds(60);
constexpr absl::Duration kLongPatience = absl::Seconds(2);

std::string LikelySource(const std::set<std::string>& doubts) {
  if (!doubts.empty())
    return "The likely source: " + absl::StrJoin(doubts, "; ") + ".";
  return "The likely source is what it reads from outside: files that another "
         "run "
         "wrote, their times, /proc, or the processor's rdrand.";
}

bool Passes(const faults::CellResult& run) {
  // A leak says nothing of the namespace or the clock.
  return run.clean_failure.empty() &&
         std::ranges::none_of(run.findings, [](const sim::Finding& finding) {
           return finding.kind != sim::FindingKind::kLeak;
         });
}

// Runs `plan` so many times, side by side, each in a child process.
absl::StatusOr<std::vector<faults::CellResult>> RunInChildren(
    CommandSubject subject, const faults::Plan& plan, int times, int jobs) {
  const faults::SearchOptions options = {
      .workers = {.jobs = jobs, .cell_timeout = absl::InfiniteDuration()}};
  return faults::CellRunner(subject, options)
      .Run({.cells = static_cast<size_t>(times),
            .run = {.log_sites = times > 1, .trace = times > 1}},
           [&](size_t) { return plan; });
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

// A process can be killed if it talks to another, and started again if it is a
// server.
void MarkPeers(const RunRequest& command, std::vector<faults::Site>& sites) {
  std::map<std::pair<std::string, std::string>, faults::Circumstances>
      processes;
  for (const faults::Site& site : sites) {
    const faults::Selectors& select = site.rule.select;
    if (select.process.empty()) continue;
    faults::Circumstances& found = processes[{select.host, select.process}];
    const bool listens = site.rule.where == CmCall::kListen;
    if (listens || !site.peer.empty() || site.rule.where == CmCall::kConnect) {
      found |= faults::kKillable;
    }
    if (command.servers.empty() ? listens : select.host != kClientHost) {
      found |= faults::kRestartable;
    }
  }
  if (processes.size() < 2) return;
  for (faults::Site& site : sites) {
    site.circumstances |=
        processes[{site.rule.select.host, site.rule.select.process}];
  }
}

}  // namespace

struct CommandSubject::Stalls {
  struct Kind {
    std::atomic<uint64_t> signature;  // Its hash; 0 in a free slot.
    std::atomic<bool> checked;
  };

  // Null if the table is full. `is_new` tells only one caller so.
  Kind* Claim(uint64_t signature, bool& is_new) {
    for (Kind& kind : kinds) {
      uint64_t held = 0;
      is_new = kind.signature.compare_exchange_strong(held, signature);
      if (is_new || held == signature) return &kind;
    }
    return nullptr;
  }

  std::array<Kind, 1024> kinds;
  std::atomic<bool> has_hidden_deadline;
};

CommandSubject::CommandSubject(RunRequest command, bool isolate)
    : command_(std::move(command)),
      isolate_(isolate),
      stalls_(faults::MapShared<Stalls>()) {}

// A stall is not proof of a hang: a loop may count its turns or read the cycle
// counter. Nor is the time limit, if the virtual clock was on its way to one of
// the program's own. So one worker runs each new kind again with more patience,
// and if it then goes on, so are all later cells run.
absl::StatusOr<RunOutcome> CommandSubject::RunPatiently(RunRequest request) {
  if (stalls_ == nullptr) return sim::remote::SystemError("share memory");
  const absl::Duration longest =
      request.timeout * (request.deterministic ? kTimeLimitsOfADoubt : 1);
  Stalls::Kind* kind = nullptr;
  if (!stalls_->has_hidden_deadline) {
    request.patience = kShortPatience;
    absl::StatusOr<RunOutcome> outcome = RunCommand(request);
    // A trace has room for one run.
    if (!outcome.ok() || !outcome->doubtful_hang || request.trace != nullptr) {
      return outcome;
    }
    bool is_new = false;
    const auto hang = absl::MakeConstSpan(outcome->findings)
                          .last(std::min<size_t>(outcome->findings.size(), 1));
    kind = stalls_->Claim(faults::StableHash(faults::SignatureOf(hang)) | 1,
                          is_new);
    const absl::Time end = absl::Now() + longest;
    while (kind != nullptr && !is_new && !kind->checked && absl::Now() < end) {
      absl::SleepFor(kShortPatience / 4);
    }
    if (kind != nullptr && kind->checked && !stalls_->has_hidden_deadline) {
      return outcome;
    }
  }
  request.patience = std::min(kLongPatience, request.timeout / 2);
  request.timeout = longest;
  absl::StatusOr<RunOutcome> outcome = RunCommand(request);
  if (outcome.ok() &&
      std::ranges::count(outcome->findings, sim::FindingKind::kHang,
                         &sim::Finding::kind) == 0) {
    stalls_->has_hidden_deadline = true;
  }
  if (kind != nullptr) kind->checked = true;
  return outcome;
}

absl::StatusOr<faults::RunResult> CommandSubject::Run(
    const faults::Plan& plan, const faults::RunOptions& options) {
  if (isolate_ && std::exchange(isolated_, getpid()) != getpid()) {
    if (absl::Status status = sim::EnterNetworkNamespace(); !status.ok())
      return status;
  }
  RunRequest request = command_;
  request.plan = plan;
  request.log_sites = options.log_sites;
  request.cell = true;
  request.past_findings = options.past_findings;
  const Fd trace_file(options.trace ? memfd_create("trace", MFD_CLOEXEC) : -1);
  const std::string trace_path =
      absl::StrCat("/proc/self/fd/", trace_file.get());
  std::unique_ptr<FileTraceWriter> trace;
  if (options.trace) {
    auto created = FileTraceWriter::Create(trace_path);
    if (!created.ok()) return created.status();
    trace = *std::move(created);
    request.trace = trace.get();
  }
  absl::StatusOr<RunOutcome> outcome = RunPatiently(std::move(request));
  if (!outcome.ok()) return outcome.status();

  ExcludeIdleSteps(outcome->log.sites);
  MarkPeers(command_, outcome->log.sites);
  faults::RunResult result = {.findings = std::move(outcome->findings),
                              .log = std::move(outcome->log)};
  if (options.trace) {
    result.trace = sim::remote::ReadSmallFile(trace_path);
    result.doubts = LikelySource(outcome->doubts);
  }
  const int status = outcome->exit_status.value_or(0);
  if (outcome->only_servers_left) {
    result.clean_failure = "a server was left waiting for its first peer";
  } else if (status != 0) {
    result.clean_failure =
        absl::StrCat("the command exited with status ", status);
  }
  // Any of them may be the first that is not known.
  for (sim::Finding& finding : result.findings) {
    std::string& details = finding.details;
    details += Quoted(outcome->output)
                   .substr(details.empty() && !outcome->output.empty() ? 1 : 0);
    if (!options.past_findings && finding.kind != sim::FindingKind::kLeak)
      break;
  }
  if (!result.clean_failure.empty())
    result.clean_failure += Quoted(outcome->output);
  return result;
}

bool WorksIsolated(const RunRequest& command, const faults::Plan& plan) {
  const auto runs = RunInChildren({command, /*isolate=*/true}, plan, 1, 1);
  return runs.ok() && Passes(runs->front());
}

absl::StatusOr<std::string> ObstacleToDeterminism(RunRequest command,
                                                  const faults::Plan& plan,
                                                  int jobs, bool insist) {
  command.deterministic = true;
  const auto runs =
      RunInChildren({command, /*isolate=*/false}, plan, insist ? 1 : 2, jobs);
  if (absl::IsUnimplemented(runs.status())) {
    return std::string(runs.status().message());
  }
  if (!runs.ok()) return runs.status();
  if (insist) return "";
  const faults::CellResult& run = runs->front();
  const std::string check = run.findings.empty() ? "" : run.findings[0].check;
  // A run that the time limit has cut short cannot repeat.
  if (const auto difference =
          faults::CompareTraces(run.trace, runs->back().trace, run.doubts);
      difference && check != "time-limit") {
    return difference->message;
  }
  // Once it has called a verb, any other finding is the program's own, in an
  // order that can happen.
  const bool ended_as_usual =
      run.clean_failure.empty() && check != "exit" && check != "time-limit";
  if (ended_as_usual && (run.findings.empty() || !run.sites.groups.empty()))
    return "";
  command.deterministic = false;
  const auto real = RunInChildren({command, /*isolate=*/false}, plan, 1, 1);
  if (!real.ok() || !Passes(real->front())) return "";
  return absl::StrCat(
      "the command passes in real time, but not under `faultline run "
      "--deterministic`, which has no network: ",
      run.findings.empty() ? run.clean_failure : run.findings[0].message);
}

}  // namespace faultline::runner
