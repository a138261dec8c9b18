#include "tools/runner/run.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/dropin/reports.h"
#include "tools/runner/clients.h"
#include "tools/runner/process_tree.h"
#include "tools/runner/run_directory.h"
#include "tools/runner/simulation.h"
#include "tools/runner/stall_watch.h"
#include "tools/runner/subreaper.h"
#include "tools/runner/unreached.h"
#include "verbs_sim/world/watchdog.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

constexpr absl::Duration kTick = absl::Milliseconds(20);
// For how long processes that the command leaves behind may still tear down.
constexpr absl::Duration kGracePeriod = absl::Seconds(1);
constexpr absl::string_view kOutputFile = "output";
constexpr off_t kOutputKept = 1500;

absl::Duration RealTime() {
  return absl::Nanoseconds(sim::remote::MonotonicNanos());
}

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

// Adds a process to `hang`. The first one is taken to be its cause.
void AddWaits(const Activity& activity, sim::Finding& hang) {
  const ClientProcess* client = activity.client;
  const std::string program =
      client != nullptr ? client->name.program : ProgramOf(activity.pid);
  const std::string task = client != nullptr ? client->Describe() : program;
  if (hang.waits.empty()) {
    hang.host = client != nullptr ? client->name.host : "";
    hang.location = program;
  }
  absl::StrAppend(&hang.message, "\n  ", task);
  absl::string_view separator = " ";
  for (const auto& [kind, what] : activity.waits) {
    hang.waits.push_back(
        {.task = task, .kind = kind, .what = std::string(what)});
    absl::StrAppend(&hang.message, std::exchange(separator, ", and "),
                    hang.waits.back().ToString());
  }
  if (client != nullptr) {
    hang.message += "\n    its last calls: " + client->calls.ToString();
  }
}

class CommandRun {
 public:
  CommandRun(const RunRequest& request, const RunDirectory& directory)
      : request_(request),
        directory_(directory),
        simulation_(request, directory, crashes_) {
    sigprocmask(SIG_SETMASK, nullptr, &signal_mask_);
  }
  ~CommandRun() {
    subreaper_.reset();
    // One that came too late for the command must not end the runner instead.
    while (signals_.valid() && ForwardSignal()) {
    }
    sigprocmask(SIG_SETMASK, &signal_mask_, nullptr);
  }

  absl::StatusOr<RunOutcome> ToTheEnd() {
    if (absl::Status status = Start(); !status.ok()) return status;
    const absl::Duration deadline = RealTime() + request_.timeout;
    while (!Over()) {
      const absl::Duration tick = simulation_.Now() + kTick;
      while (!Over() && simulation_.Now() < tick) simulation_.Step(tick);
      NoteDeaths();
      if (!Over() && !outcome_.exit_status) LookForHang(RealTime() >= deadline);
    }
    NoteDeaths();
    if (subreaper_lost_)
      return absl::AbortedError("the run's subreaper was killed");
    CheckExitStatus();
    outcome_.findings = simulation_.world().findings();
    outcome_.log = simulation_.log();
    if (request_.cell) {
      outcome_.output = EndOfFile(directory_.PathOf(kOutputFile));
    } else {
      outcome_.unreached = ExplainUnreached(
          request_, directory_, /*any_reached=*/!simulation_.clients().empty());
    }
    return std::move(outcome_);
  }

 private:
  absl::Status Start() {
    if (absl::Status status = simulation_.Start(); !status.ok()) return status;
    simulation_.world().OnFinding([this](const sim::Finding& finding) {
      if (request_.on_finding) request_.on_finding(finding);
      stop_ = stop_ || request_.cell ||
              finding.kind == sim::FindingKind::kHang ||
              finding.kind == sim::FindingKind::kUnackedEvent;
    });
    sim::remote::Server& server = simulation_.server();
    if (!request_.cell) {
      const sigset_t forwarded = ForwardedSignals();
      sigprocmask(SIG_BLOCK, &forwarded, nullptr);
      signals_ = Fd(signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK));
      server.Watch(signals_.get(), [this] { ForwardSignal(); });
    }
    notices_ = Fd(open(directory_.PathOf(dropin::kNoticeFile).c_str(),
                       O_RDONLY | O_CLOEXEC));
    auto subreaper = Subreaper::Start(
        {.command = request_.command,
         .environment = directory_.Environment(),
         .directory = directory_.path(),
         .output = request_.cell ? directory_.PathOf(kOutputFile) : "",
         .signal_mask = signal_mask_});
    if (!subreaper.ok()) return subreaper.status();
    subreaper_ = *std::move(subreaper);
    simulation_.AdmitBelow(subreaper_->pid());
    server.Watch(subreaper_->fd(), [this] { OnChildExit(); });
    // The runner holds two descriptors for each channel of each client.
    rlimit files = {};
    if (!request_.cell && getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      setrlimit(RLIMIT_NOFILE, &files);
    }
    return absl::OkStatus();
  }

  bool Over() {
    return stop_ ||
           (outcome_.exit_status && (simulation_.server().sessions().empty() ||
                                     RealTime() > ended_at_ + kGracePeriod));
  }

  bool ForwardSignal() {
    signalfd_siginfo info = {};
    if (read(signals_.get(), &info, sizeof(info)) <= 0) return false;
    const int signal = static_cast<int>(info.ssi_signo);
    if (static_cast<pid_t>(info.ssi_pid) == getpid()) return true;
    crashes_.NoteSent(signal);
    // A terminal signals the whole foreground group, the command too.
    if (info.ssi_code != SI_KERNEL && subreaper_ && !outcome_.exit_status) {
      kill(subreaper_->command(), signal);
    }
    return true;
  }

  // ---- Deaths.

  void OnChildExit() {
    const std::optional<ChildExit> child = subreaper_->Read();
    if (!child) {
      stop_ = subreaper_lost_ = true;
      return;
    }
    const int status = child->wait_status;
    const bool is_command = child->pid == subreaper_->command();
    if (WIFSIGNALED(status)) {
      NoteDeaths();
      Died(child->pid, WTERMSIG(status),
           is_command ? request_.command[0] : "a process in the background",
           is_command ? request_.command[0] : "");
    }
    if (!is_command) return;
    outcome_.exit_status =
        WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    ended_at_ = RealTime();
  }

  void NoteDeaths() {
    while (signals_.valid() && ForwardSignal()) {
    }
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
      Died(death.pid, death.signal,
           absl::StrCat("a child of ", death.writer.data()),
           death.writer.data());
    }
  }

  void Died(pid_t pid, int signal, const std::string& who,
            const std::string& program) {
    const auto known = simulation_.clients().find(pid);
    const ClientProcess* client =
        known == simulation_.clients().end() ? nullptr : &known->second;
    if (auto crash = crashes_.Classify(pid, signal, client, who, program)) {
      simulation_.world().Report(*std::move(crash));
    }
  }

  void CheckExitStatus() {
    const int status = outcome_.exit_status.value_or(0);
    const std::set<int>& handled = request_.handled_exits;
    if (status == 0 || handled.empty() || handled.contains(status) ||
        !simulation_.world().findings().empty()) {
      return;
    }
    simulation_.world().Report(
        {.message = absl::StrCat("the command exited with status ", status,
                                 ", which is not handled"),
         .check = "exit",
         .code = status});
  }

  // ---- Hangs.

  void LookForHang(bool out_of_time) {
    const uint64_t progress = simulation_.progress();
    if (!out_of_time &&
        (std::exchange(progress_, progress) != progress || request_.hardware)) {
      watch_.Reset();
      return;
    }
    const absl::Duration stalled =
        watch_.Look(subreaper_->pid(), simulation_.clients(), RealTime());
    if (out_of_time) {
      ReportHang(sim::HangCause::kTimeLimit);
    } else if (stalled >= request_.patience) {
      if (MayBeWokenFromOutside() || simulation_.SkipAhead()) {
        watch_.Reset();
      } else {
        outcome_.stalled = true;
        ReportHang(sim::HangCause::kDeadlock);
      }
    }
  }

  // Whether something outside the run may yet wake it.
  bool MayBeWokenFromOutside() const {
    if (request_.cell) return false;
    bool waits_for_nic = false;
    for (const Activity& activity : watch_.activities()) {
      if (activity.reads_input || ListensOnTcp(activity.pid)) return true;
      waits_for_nic = waits_for_nic || activity.waits_for_nic;
    }
    return !waits_for_nic;
  }

  bool OnlyServersAreLeft() const {
    bool any = false;
    for (const Activity& activity : watch_.activities()) {
      const ClientProcess* client = activity.client;
      const bool awaits =
          activity.accepts ||
          (client != nullptr && simulation_.AwaitsFirstPeer(*client));
      if (client != nullptr && (!awaits || !client->hung_by.empty()))
        return false;
      any = any || awaits;
    }
    return any;
  }

  void ReportHang(sim::HangCause cause) {
    if (request_.cell && OnlyServersAreLeft()) {
      stop_ = outcome_.only_servers_left = true;
      return;
    }
    sim::Finding hang = sim::HangFinding(cause, request_.timeout);
    for (const bool joined : {true, false}) {
      for (const Activity& activity : watch_.activities()) {
        if ((activity.client != nullptr) == joined) AddWaits(activity, hang);
      }
    }
    simulation_.world().Report(std::move(hang));
  }

  const RunRequest& request_;
  const RunDirectory& directory_;
  CrashDetector crashes_;
  Simulation simulation_;
  StallWatch watch_;
  std::unique_ptr<Subreaper> subreaper_;
  sigset_t signal_mask_ = {};
  Fd signals_;
  Fd notices_;
  RunOutcome outcome_;
  absl::Duration ended_at_;
  uint64_t progress_ = 0;
  bool stop_ = false;
  bool subreaper_lost_ = false;
};

}  // namespace

absl::StatusOr<RunOutcome> RunCommand(const RunRequest& request) {
  const auto directory = RunDirectory::Create(request.hardware);
  if (!directory.ok()) return directory.status();
  return CommandRun(request, **directory).ToTheEnd();
}

}  // namespace faultline::runner
