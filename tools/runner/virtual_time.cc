#include "tools/runner/virtual_time.h"

#include <poll.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/actions.h"
#include "tools/runner/process_tree.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/process/supervisor.h"
#include "verbs_sim/process/thread_stacks.h"
#include "verbs_sim/world/watchdog.h"

namespace faultline::runner {
namespace {

using faults::Action;
using faults::FaultStage;
using sim::RealProcess;
using sim::RealThread;
using End = sim::Supervisor::End;

constexpr int kOutsideTickMillis = 20;
constexpr int kTicksOfATcpTimer = 25;  // Enough for two probes of a window.
constexpr double kNearTimeLimit = 0.9;

class VirtualTimeDriver final : private sim::Supervisor::Owner {
 public:
  explicit VirtualTimeDriver(CommandRun& run)
      : run_(run),
        request_(run.request()),
        simulation_(run.simulation()),
        injector_(simulation_.applied().injector()),
        supervisor_(CoreOf(simulation_.world()), run.subreaper().TakeListener(),
                    simulation_.server().shared(),
                    simulation_.applied().bootstrap_faults(), *this) {
    simulation_.server().shared().wants_steps_after =
        injector_.Wants(FaultStage::kStep) ||
        request_.plan.seed.value_or(0) != 0;
    simulation_.on_action = [this](const faults::Rule& rule,
                                   const std::string& host) {
      Act(rule, host);
    };
    run.outer_pid = [this](pid_t inner) { return OuterPid(inner); };
    run.inner_pid = [this](pid_t outer) { return InnerPid(outer); };
    simulation_.on_stop = [this] { supervisor_.tcp().HealPartitions(); };
    simulation_.stack_of = [this](pid_t, pid_t) {
      return stacks_.Now(*requester_);
    };
    simulation_.threads_of = [this](pid_t pid) {
      std::vector<ThreadStack> threads;
      for (RealThread* thread : supervisor_.turns().threads()) {
        if (thread->process.pid != pid) continue;
        threads.push_back({thread->Describe(), stacks_.Now(*thread)});
      }
      return threads;
    };
    run.explain = [this](sim::Finding& finding) { Explain(finding); };
    run.after_finding = [this] {
      if (request_.stop_at == 0) StopForDebugger("the finding");
      if (run_.stopped()) supervisor_.Stop();
    };
  }
  ~VirtualTimeDriver() {
    run_.outer_pid = run_.inner_pid = [](pid_t) { return 0; };
  }

  absl::StatusOr<RunOutcome> ToTheEnd() {
    End end = supervisor_.Run();
    while (end != End::kStopped && !ended() && AwaitOutside(end)) {
      end = supervisor_.Run();
    }
    if (!supervisor_.status().ok()) {
      return absl::UnimplementedError(supervisor_.status().message());
    }
    if (!ended() && (end != End::kStopped || out_of_time_)) ReportHang(end);
    run_.outcome().doubts = supervisor_.doubts();
    if (supervisor_.tcp().was_full())
      run_.outcome().doubts.insert("a TCP buffer filled up");
    if (request_.stop_at && !debugged_) {
      std::fputs("faultline: the run never came to where it was to stop\n",
                 stderr);
    }
    return run_.Finish();
  }

 private:
  bool ended() const { return run_.outcome().exit_status.has_value(); }

  pid_t OuterPid(pid_t inner) {
    for (const RealProcess* process : supervisor_.turns().processes()) {
      if (process->inner_pid == inner) return process->pid;
    }
    const auto found = exited_.find(inner);
    return found == exited_.end() ? 0 : found->second;
  }

  pid_t InnerPid(pid_t outer) {
    for (const RealProcess* process : supervisor_.turns().processes()) {
      if (process->pid == outer) return process->inner_pid;
    }
    for (const auto& [inner, known] : exited_) {
      if (known == outer) return inner;
    }
    return 0;
  }

  // ---- Calls.

  void OnJoin(RealProcess& process) override {
    simulation_.server().Drain();
    if (const ClientProcess* client = simulation_.LiveClient(process.pid)) {
      process.host = client->name.host;
      process.program = client->name.program;
      process.number = client->name.process;
      if (simulation_.world().host(process.host).crashed()) {
        supervisor_.NoteSignal();
      }
    }
  }

  void OnRequest(RealThread& thread) override {
    ClientProcess* client = simulation_.LiveClient(thread.process.pid);
    if (client == nullptr) return;
    client->threads[thread.inner_tid].number = thread.number;
    requester_ = &thread;
    simulation_.server().Serve(*client->session);
  }

  void OnTurnEnd(RealProcess& process) override {
    if (const ClientProcess* client = simulation_.LiveClient(process.pid)) {
      simulation_.NoteUnmapped(*client);
      stacks_.AfterTurn(supervisor_.current(), HangIsNear());
    } else if (ServiceRun* const service = run_.service();
               service != nullptr &&
               process.inner_pid == run_.subreaper().command()) {
      service->Answer();
    }
  }

  bool HangIsNear() {
    return near_limit_ || supervisor_.quiet_time() > sim::kStallTime / 2;
  }

  bool Watches(const RealThread& thread) override {
    return request_.stop_at > 0 ||
           (thread.process.number != 0 && HangIsNear() &&
            stacks_.NeedsLooksAt(thread));
  }

  void BeforeView() override { simulation_.view().Open(); }

  static_assert(faults::HandlesAll(FaultStage::kStep, {Action::kPause}));
  sim::Nanos PauseAt(const sim::ThreadStep& step) override {
    if (request_.stop_at == step.number && !step.after) {
      StopForDebugger(
          absl::StrCat("step ", step.number, ", before ", step.call),
          &step.thread);
    }
    const ClientProcess* client =
        simulation_.LiveClient(step.thread.process.pid);
    if (client == nullptr || !injector_.Wants(FaultStage::kStep)) return 0;
    const faults::Rule* rule = injector_.MatchSent(
        client->party,
        {.stage = FaultStage::kStep,
         .where = step.after ? faults::Noun::kAfter : faults::Noun::kBefore,
         .thread = step.thread.number,
         .call = step.call});
    return rule == nullptr ? 0 : absl::ToInt64Nanoseconds(rule->effect.delay);
  }

  uint64_t progress() const override { return simulation_.achievements(); }

  // The share of a timed action that reaches real processes and their TCP.
  void Act(const faults::Rule& rule, const std::string& host) {
    const faults::Effect& effect = rule.effect;
    // TCP does not depend on any one rail.
    if (!rule.select.dev.empty() || !effect.peer_dev.empty()) return;
    const std::vector<RealProcess*>& processes =
        supervisor_.turns().processes();
    if (effect.action == Action::kHeal) {
      supervisor_.tcp().Heal(host, effect.peer);
    } else if (effect.action == Action::kPartition) {
      supervisor_.tcp().Cut(host, effect.peer, processes);
    } else if (effect.action == Action::kCrash) {
      supervisor_.tcp().Cut(host, "", processes);
      supervisor_.NoteSignal();
    } else if (effect.action == Action::kRestart) {
      supervisor_.tcp().Heal(host, "");
      supervisor_.NoteSignal();
    } else if (effect.action == Action::kKill) {
      supervisor_.NoteSignal();
    }
  }

  // ---- Deaths.

  void BeforeExit(RealThread& thread, int signal) override {
    const ClientProcess* client = simulation_.LiveClient(thread.process.pid);
    if (request_.stop_at == 0 &&
        (signal != 0 ||
         (client != nullptr && client->session->mailbox->sanitizer_reported))) {
      StopForDebugger("the crash", &thread);
    }
  }

  void OnExec(RealProcess& /*process*/) override {
    simulation_.server().Drain();
  }

  void OnExit(RealProcess& process) override {
    exited_[process.inner_pid] = process.pid;
    simulation_.server().Drain();
    const bool had_ended = ended();
    run_.subreaper().Ask();
    while (run_.ReadChildExit()) {
    }
    run_.NoteDeaths();
    // Its parent may never ask.
    if (const int status = StatusOfZombie(process.pid); WIFSIGNALED(status)) {
      run_.Died(process.pid, WTERMSIG(status), process.program,
                process.program);
    }
    if (run_.stopped() || (ended() && !run_.HasLeftovers())) {
      supervisor_.Stop();
    } else if (ended() && !had_ended) {
      sim::World& world = simulation_.world();
      world.At(world.now() + kGracePeriod, [this] { supervisor_.Stop(); });
    }
  }

  void OnTick(sim::Nanos real_time) override {
    if (run_.ForwardSignals() != 0) supervisor_.NoteSignal();
    const double used = run_.TimeUsed(absl::Nanoseconds(real_time));
    near_limit_ = !debugged_ && used > kNearTimeLimit;
    out_of_time_ = !debugged_ && used >= 1;
    if (!near_limit_) before_limit_ = {progress(), supervisor_.turn_count()};
    if (out_of_time_) supervisor_.Stop();
  }

  // ---- Findings.

  // Whether something outside the run may yet wake it, for which it has waited.
  bool AwaitOutside(End end) {
    const uint64_t turns = supervisor_.turn_count();
    if (std::exchange(turns_seen_, turns) != turns) ticks_for_tcp_ = 0;
    const bool by_input =
        !request_.cell && std::ranges::any_of(supervisor_.turns().threads(),
                                              &RealThread::faces_outside);
    if (!by_input && (!supervisor_.tcp().was_full() || end != End::kDeadlock ||
                      ++ticks_for_tcp_ > kTicksOfATcpTimer)) {
      return false;
    }
    poll(nullptr, 0, kOutsideTickMillis);
    return true;
  }

  void ReportHang(End end) {
    sim::Finding hang = sim::HangFinding(
        out_of_time_ ? sim::HangCause::kTimeLimit : sim::HangCause::kDeadlock,
        request_.timeout);
    const sim::Nanos now = CoreOf(simulation_.world()).now();
    if (out_of_time_ && now >= sim::kSecond) {
      run_.outcome().doubtful_hang = true;
      absl::StrAppend(&hang.message, "\n  Its own clock had reached ",
                      sim::FormatNanos(now - now % sim::kSecond),
                      ". If it gives up only later, raise --timeout.");
    } else if (out_of_time_ && progress() != before_limit_.progress) {
      absl::StrAppend(&hang.message,
                      "\n  It was still at work. If it is only slow, raise "
                      "--timeout.");
    }
    if (end == End::kStall) {
      absl::StrAppend(&hang.message,
                      ": threads have only ticked and polled for ",
                      sim::FormatNanos(sim::kStallTime));
    }
    std::vector<RealProcess*> processes = supervisor_.turns().processes();
    std::ranges::sort(processes, {}, [](const RealProcess* process) {
      return std::pair(process->number == 0, process->inner_pid);
    });
    std::vector<StuckProcess> stuck;
    for (const RealProcess* process : processes) {
      if (run_.IsConductor(process->pid)) continue;
      AddProcess(*process, hang);
      stuck.push_back(
          {process->pid,
           !process->has_accepted &&
               std::ranges::any_of(
                   process->threads, [](const RealThread* thread) {
                     return sim::FindSystemCall(thread->call.number)->family ==
                            sim::CallFamily::kAccept;
                   })});
      if (process->number == 0 && processes.front()->number != 0) continue;
      for (RealThread* thread : process->threads) {
        stuck.back().threads.push_back(
            {thread->Describe(), stacks_.OfWait(*thread),
             thread->wait.polls ||
                 thread->wait.kind == sim::WaitKind::kEmptyCqs ||
                 thread->state == RealThread::State::kRunning});
      }
    }
    run_.ReportHang(std::move(hang), stuck);
  }

  // The first is taken to be the cause.
  void AddProcess(const RealProcess& process, sim::Finding& hang) {
    if (hang.waits.empty()) {
      hang.host = process.number != 0 ? process.host : "";
      hang.location = process.program;
      suspect_ = process.threads.front();
    }
    for (const RealThread* thread : process.threads) {
      sim::TaskWait& wait = hang.waits.emplace_back(thread->wait);
      if (thread->state == RealThread::State::kRunning) {
        const bool has_kept_turn =
            supervisor_.turn_count() == before_limit_.turns;
        wait = {.kind = has_kept_turn ? sim::WaitKind::kKeepsTurn
                                      : sim::WaitKind::kRunning};
      }
      wait.task = process.Describe();
      absl::StrAppend(&hang.message, "\n  ", thread->Describe(), " ",
                      wait.ToString());
    }
    const ClientProcess* client = simulation_.LiveClient(process.pid);
    if (client == nullptr) return;
    if (!client->hung_by.empty()) {
      hang.waits.push_back({.task = process.Describe(),
                            .kind = sim::WaitKind::kHungCall,
                            .what = client->hung_by});
      hang.message += "\n    it " + hang.waits.back().ToString();
    }
    hang.message += "\n    its last calls: " + client->calls.ToString();
  }

  void Explain(sim::Finding& finding) {
    const RealThread* thread =
        suspect_ != nullptr ? suspect_ : supervisor_.current();
    const auto add = [&](const std::string& lines) {
      if (lines.empty()) return;
      if (!finding.details.empty() && finding.details.back() != '\n') {
        finding.details += '\n';
      }
      finding.details += lines;
    };
    if (finding.kind == sim::FindingKind::kCrash && thread->dead()) {
      add("  in " + thread->Describe());
    }
    if (run_.outcome().findings.empty() &&
        finding.kind != sim::FindingKind::kLeak) {
      add(supervisor_.steps().Table(*thread));
    }
  }

  void StopForDebugger(const std::string& where,
                       const RealThread* thread = nullptr) {
    sim::Turns& turns = supervisor_.turns();
    if (std::exchange(debugged_, true) || turns.processes().empty()) return;
    if (thread == nullptr) thread = supervisor_.current();
    absl::FPrintF(stderr, "faultline: stopped at %s, for a debugger:\n", where);
    for (const RealProcess* process : turns.processes()) {
      absl::FPrintF(stderr, "  gdb -p %d   # %s%s\n", process->pid,
                    process->Describe(),
                    process != &thread->process
                        ? ""
                        : absl::StrCat("; see its thread ", thread->number,
                                       ", LWP ", thread->tid));
    }
    const bool has_terminal = isatty(STDIN_FILENO) == 1;
    absl::FPrintF(stderr, "  To go on, %srun `kill -CONT %d`.\n",
                  has_terminal ? "press Enter or " : "", getpid());
    std::array<pollfd, 2> waits = {
        pollfd{run_.signal_fd(), POLLIN, 0},
        pollfd{has_terminal ? STDIN_FILENO : -1, POLLIN, 0}};
    do {
      turns.ServeDebugger();
    } while (poll(waits.data(), waits.size(), kOutsideTickMillis) <= 0);
    if (waits[1].revents != 0) tcflush(STDIN_FILENO, TCIFLUSH);
  }

  CommandRun& run_;
  const RunRequest& request_;
  Simulation& simulation_;
  faults::Injector& injector_;
  sim::Supervisor supervisor_;
  sim::ThreadStacks stacks_{supervisor_.turns()};
  RealThread* requester_ = nullptr;  // Of the latest verb.
  bool near_limit_ = false;
  struct {
    uint64_t progress = 0;
    uint64_t turns = 0;
  } before_limit_;                 // As they were just before it was near.
  std::map<pid_t, pid_t> exited_;  // From inner ids to outer.
  const RealThread* suspect_ = nullptr;  // Of a hang.
  uint64_t turns_seen_ = 0;
  int ticks_for_tcp_ = 0;
  bool out_of_time_ = false;
  bool debugged_ = false;
};

}  // namespace

absl::StatusOr<RunOutcome> DriveInVirtualTime(CommandRun& run) {
  return VirtualTimeDriver(run).ToTheEnd();
}

}  // namespace faultline::runner
