#include "tools/runner/run.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/dropin/reports.h"
#include "tools/runner/clients.h"
#include "tools/runner/keeper.h"
#include "tools/runner/process_tree.h"
#include "tools/runner/run_directory.h"
#include "tools/runner/simulation.h"
#include "tools/runner/stall_watch.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

constexpr absl::Duration kTick = absl::Milliseconds(20);
// For how long processes that the command leaves behind may still tear down.
constexpr absl::Duration kAfterglow = absl::Seconds(1);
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

class Run {
 public:
  Run(const RunRequest& request, const RunDirectory& directory)
      : request_(request),
        directory_(directory),
        simulation_(request, directory, deaths_) {
    sigprocmask(SIG_SETMASK, nullptr, &signal_mask_);
  }
  ~Run() {
    keeper_.reset();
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
    if (keeper_lost_) return absl::AbortedError("the run's keeper was killed");
    outcome_.findings = simulation_.world().findings();
    outcome_.log = simulation_.log();
    if (request_.cell)
      outcome_.output = EndOfFile(directory_.PathOf(kOutputFile));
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
    auto keeper = Keeper::Start(
        {.command = request_.command,
         .environment = directory_.Environment(),
         .directory = directory_.path(),
         .output = request_.cell ? directory_.PathOf(kOutputFile) : "",
         .signal_mask = signal_mask_});
    if (!keeper.ok()) return keeper.status();
    keeper_ = *std::move(keeper);
    simulation_.AdmitBelow(keeper_->pid());
    server.Watch(keeper_->fd(), [this] { OnEnding(); });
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
                                     RealTime() > ended_at_ + kAfterglow));
  }

  bool ForwardSignal() {
    signalfd_siginfo info = {};
    if (read(signals_.get(), &info, sizeof(info)) <= 0) return false;
    const int signal = static_cast<int>(info.ssi_signo);
    if (static_cast<pid_t>(info.ssi_pid) == getpid()) return true;
    deaths_.NoteSent(signal);
    // A terminal signals the whole foreground group, the command too.
    if (info.ssi_code != SI_KERNEL && keeper_ && !outcome_.exit_status) {
      kill(keeper_->command(), signal);
    }
    return true;
  }

  // ---- Deaths.

  void OnEnding() {
    const std::optional<Ending> ending = keeper_->Read();
    if (!ending) {
      stop_ = keeper_lost_ = true;
      return;
    }
    const int status = ending->wait_status;
    const bool is_command = ending->pid == keeper_->command();
    if (WIFSIGNALED(status)) {
      NoteDeaths();
      Died(ending->pid, WTERMSIG(status),
           is_command ? request_.command[0] : "a process in the background");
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
        deaths_.NoteSent(notice.signal);
      }
    }
    // For a parent that cannot tell, such as one that is linked statically.
    for (auto& [pid, client] : simulation_.clients()) {
      if (client.session != nullptr || !client.pidfd.valid()) continue;
      const std::optional<int> status = WaitStatusOf(client.pidfd);
      if (status && WIFSIGNALED(*status)) Died(pid, WTERMSIG(*status), "");
      if (status || kill(pid, 0) != 0) client.pidfd = Fd();
    }
    for (const dropin::Notice& death : died) {
      Died(death.pid, death.signal,
           absl::StrCat("a child of ", death.writer.data()));
    }
  }

  void Died(pid_t pid, int signal, const std::string& who) {
    const auto known = simulation_.clients().find(pid);
    const Client* client =
        known == simulation_.clients().end() ? nullptr : &known->second;
    if (auto crash = deaths_.Judge(pid, signal, client, who)) {
      simulation_.world().Report(*std::move(crash));
    }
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
        watch_.Look(keeper_->pid(), simulation_.clients(), RealTime());
    if (out_of_time) {
      ReportHang(absl::StrCat("the time limit of ",
                              absl::FormatDuration(request_.timeout),
                              " has passed"));
    } else if (stalled >= request_.patience) {
      if (MayHaveVisitors() || simulation_.SkipAhead()) {
        watch_.Reset();
      } else {
        outcome_.stalled = true;
        ReportHang("nothing can make progress");
      }
    }
  }

  // Whether something outside the run may yet wake it.
  bool MayHaveVisitors() const {
    if (request_.cell) return false;
    bool waits_for_nic = false;
    for (const Activity& activity : watch_.activities()) {
      if (activity.reads_input || ListensOnTcp(activity.pid)) return true;
      waits_for_nic = waits_for_nic || activity.waits_for_nic;
    }
    return !waits_for_nic;
  }

  bool Deserted() const {
    bool any = false;
    for (const Activity& activity : watch_.activities()) {
      const Client* client = activity.client;
      const bool awaits =
          activity.accepts ||
          (client != nullptr && simulation_.AwaitsFirstPeer(*client));
      if (client != nullptr && (!awaits || !client->hung_by.empty()))
        return false;
      any = any || awaits;
    }
    return any;
  }

  void ReportHang(std::string message) {
    if (request_.cell && Deserted()) {
      stop_ = outcome_.deserted = true;
      return;
    }
    sim::Finding hang = {.kind = sim::FindingKind::kHang,
                         .message = std::move(message)};
    std::vector<std::string> others;
    for (const Activity& activity : watch_.activities()) {
      const Client* client = activity.client;
      if (client == nullptr) {
        others.push_back(absl::StrCat("\n  ", ProgramOf(activity.pid), " ",
                                      activity.description));
        continue;
      }
      if (hang.host.empty()) hang.host = client->name.host;
      absl::StrAppend(&hang.message, "\n  ", client->Describe(), " ",
                      activity.description,
                      "\n    its last calls: ", client->calls.ToString());
    }
    for (const std::string& line : others) hang.message += line;
    simulation_.world().Report(std::move(hang));
  }

  const RunRequest& request_;
  const RunDirectory& directory_;
  Deaths deaths_;
  Simulation simulation_;
  StallWatch watch_;
  std::unique_ptr<Keeper> keeper_;
  sigset_t signal_mask_ = {};
  Fd signals_;
  Fd notices_;
  RunOutcome outcome_;
  absl::Duration ended_at_;
  uint64_t progress_ = 0;
  bool stop_ = false;
  bool keeper_lost_ = false;
};

}  // namespace

absl::StatusOr<RunOutcome> RunCommand(const RunRequest& request) {
  const auto directory = RunDirectory::Create(request.hardware);
  if (!directory.ok()) return directory.status();
  return Run(request, **directory).ToTheEnd();
}

}  // namespace faultline::runner
