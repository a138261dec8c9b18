#include "tools/runner/command_run.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/dropin/reports.h"
#include "tools/runner/unreached.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

constexpr absl::string_view kOutputFile = "output";
constexpr off_t kOutputKept = 1500;

sigset_t ForwardedSignals() {
  sigset_t signals = {};
  sigemptyset(&signals);
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE}) {
    sigaddset(&signals, signal);
  }
  return signals;
}

std::string EndOfFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t start =
      std::max<off_t>(lseek(file.get(), 0, SEEK_END) - kOutputKept, 0);
  std::string text(kOutputKept, '\0');
  text.resize(static_cast<size_t>(std::max<ssize_t>(
      pread(file.get(), text.data(), text.size(), start), 0)));
  return start == 0 ? text : text.substr(text.find('\n') + 1);
}

}  // namespace

CommandRun::CommandRun(const RunRequest& request, const RunDirectory& directory)
    : request_(request),
      directory_(directory),
      simulation_(request, directory, crashes_) {
  sigprocmask(SIG_SETMASK, nullptr, &signal_mask_);
}

CommandRun::~CommandRun() {
  subreaper_.reset();
  // One that came too late for the command must not end the runner instead.
  ForwardSignals();
  sigprocmask(SIG_SETMASK, &signal_mask_, nullptr);
}

absl::Status CommandRun::Start() {
  if (absl::Status status = simulation_.Start(); !status.ok()) return status;
  simulation_.world().OnFinding(
      [this](const sim::Finding& finding) { OnFinding(finding); });
  if (!request_.cell) {
    sigset_t forwarded = ForwardedSignals();
    if (request_.stop_at) sigaddset(&forwarded, SIGCONT);
    sigprocmask(SIG_BLOCK, &forwarded, nullptr);
    signals_ = Fd(signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK));
  }
  notices_ = Fd(open(directory_.PathOf(dropin::kNoticeFile).c_str(),
                     O_RDONLY | O_CLOEXEC));
  // The runner holds descriptors for each channel, and each thread that waits.
  static const rlimit kFiles = [] {
    rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    const rlimit raised = {files.rlim_max, files.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    return files;
  }();
  auto subreaper = Subreaper::Start(
      {.command = request_.command,
       .environment = directory_.Environment(),
       .directory = directory_.path(),
       .output = request_.cell ? directory_.PathOf(kOutputFile) : "",
       .signal_mask = signal_mask_,
       .files = kFiles,
       .deterministic = request_.deterministic});
  if (!subreaper.ok()) return subreaper.status();
  subreaper_ = *std::move(subreaper);
  simulation_.AdmitBelow(subreaper_->pid());
  return absl::OkStatus();
}

absl::StatusOr<RunOutcome> CommandRun::Finish() {
  NoteDeaths();
  if (!subreaper_->status().ok()) return subreaper_->status();
  CheckExitStatus();
  outcome_.log = simulation_.log();
  if (request_.cell) {
    outcome_.output = EndOfFile(directory_.PathOf(kOutputFile));
  } else {
    outcome_.unreached = ExplainUnreached(
        request_, directory_, /*any_reached=*/!simulation_.clients().empty());
  }
  return std::move(outcome_);
}

void CommandRun::OnFinding(sim::Finding finding) {
  if (explain) explain(finding);
  if (request_.on_finding) request_.on_finding(finding);
  stopped_ = stopped_ || request_.cell ||
             finding.kind == sim::FindingKind::kHang ||
             finding.kind == sim::FindingKind::kUnackedEvent;
  outcome_.findings.push_back(std::move(finding));
  if (after_finding) after_finding();
}

int CommandRun::ForwardSignals() {
  int signal = 0;
  signalfd_siginfo info = {};
  while (read(signals_.get(), &info, sizeof(info)) > 0) {
    if (static_cast<pid_t>(info.ssi_pid) == getpid()) continue;
    signal = static_cast<int>(info.ssi_signo);
    crashes_.NoteSent(signal);
    // A terminal signals the whole foreground group, the command too.
    if (info.ssi_code != SI_KERNEL && signal != SIGCONT && subreaper_ &&
        !outcome_.exit_status) {
      if (const pid_t pid = outer_pid(subreaper_->command())) kill(pid, signal);
    }
  }
  return signal;
}

bool CommandRun::ReadChildExit() {
  const std::optional<ChildExit> child = subreaper_->Read();
  stopped_ = stopped_ || !subreaper_->status().ok();
  if (!child) return false;
  const int status = child->wait_status;
  const bool is_command = child->pid == subreaper_->command();
  if (WIFSIGNALED(status)) {
    NoteDeaths();
    Died(outer_pid(child->pid), WTERMSIG(status),
         is_command ? request_.command[0] : "a process in the background",
         is_command ? request_.command[0] : "");
  }
  if (is_command) {
    outcome_.exit_status =
        WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return true;
}

void CommandRun::NoteDeaths() {
  ForwardSignals();
  std::vector<dropin::Notice> died;
  dropin::Notice notice = {};
  while (read(notices_.get(), &notice, sizeof(notice)) == sizeof(notice)) {
    notice.writer.back() = '\0';
    if (notice.kind == dropin::Notice::kDied) {
      died.push_back(notice);
    } else {
      crashes_.NoteSent(notice.signal);
    }
  }
  // For a parent that cannot tell, such as one that is linked statically.
  for (auto& [pid, client] : simulation_.clients()) {
    if (client.session != nullptr || !client.pidfd.valid()) continue;
    const std::optional<int> status = WaitStatusOf(client.pidfd);
    if (status && WIFSIGNALED(*status)) Died(pid, WTERMSIG(*status), "", "");
    if (status || kill(pid, 0) != 0) client.pidfd = Fd();
  }
  for (const dropin::Notice& death : died) {
    Died(outer_pid(death.pid), death.signal,
         absl::StrCat("a child of ", death.writer.data()), death.writer.data());
  }
}

void CommandRun::Died(pid_t pid, int signal, const std::string& who,
                      const std::string& program) {
  const auto known = simulation_.clients().find(pid);
  const ClientProcess* client =
      known == simulation_.clients().end() ? nullptr : &known->second;
  if (auto crash = crashes_.Classify(pid, signal, client, who, program)) {
    simulation_.world().Report(*std::move(crash));
  }
}

// A pause is no fault to handle: any machine may hold a thread back.
bool CommandRun::OnlyPausesHaveFired() {
  const std::vector<const faults::Rule*> fired =
      simulation_.applied().injector().FiredRules();
  return !fired.empty() && std::ranges::all_of(fired, &faults::Where::is_step,
                                               &faults::Rule::where);
}

void CommandRun::CheckExitStatus() {
  const int status = outcome_.exit_status.value_or(0);
  const std::set<int>& handled = request_.handled_exits;
  if (status == 0 || handled.contains(status) || !outcome_.findings.empty())
    return;
  const bool only_paused = request_.cell && OnlyPausesHaveFired();
  if (handled.empty() && !only_paused) return;
  simulation_.world().Report(
      {.message = absl::StrCat("the command exited with status ", status,
                               only_paused ? " after no fault but a pause"
                                           : ", which is not handled"),
       .check = "exit",
       .code = status});
}

bool CommandRun::OnlyServersAreLeft(const std::map<pid_t, bool>& accepts) {
  // A listener says nothing of its process's other threads, unless a fault has
  // driven its peer away.
  const bool peer_has_gone =
      simulation_.clients().size() > simulation_.server().sessions().size() ||
      std::ranges::count(simulation_.applied().injector().FiredRules(),
                         faults::Where(faults::Noun::kBootstrap),
                         &faults::Rule::where) != 0;
  if (!peer_has_gone || OnlyPausesHaveFired()) return false;
  bool any = false;
  for (const auto& [pid, on_tcp] : accepts) {
    const ClientProcess* client = simulation_.LiveClient(pid);
    const bool awaits =
        on_tcp || (client != nullptr && simulation_.AwaitsFirstPeer(*client));
    if (client != nullptr && (!awaits || !client->hung_by.empty()))
      return false;
    any = any || awaits;
  }
  return any;
}

void CommandRun::ReportHang(sim::Finding hang,
                            const std::map<pid_t, bool>& accepts) {
  if (request_.cell && OnlyServersAreLeft(accepts)) {
    stopped_ = outcome_.only_servers_left = true;
  } else {
    simulation_.world().Report(std::move(hang));
  }
}

}  // namespace faultline::runner
