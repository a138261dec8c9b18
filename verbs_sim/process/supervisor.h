// Runs the threads of a real process tree as tasks of a world. Each has a proxy
// fiber, which lets it run, takes its next system call and serves that with the
// scheduler's ordinary waits. The kernel still does the work; we only choose
// who runs.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_SUPERVISOR_H_
#define FAULTLINE_VERBS_SIM_PROCESS_SUPERVISOR_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "verbs_sim/os/bootstrap_faults.h"
#include "verbs_sim/process/clocks.h"
#include "verbs_sim/process/futexes.h"
#include "verbs_sim/process/leases.h"
#include "verbs_sim/process/polls.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/tcp.h"
#include "verbs_sim/process/timers.h"
#include "verbs_sim/process/transfers.h"
#include "verbs_sim/process/turns.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/remote/hypercall.h"
#include "verbs_sim/remote/protocol.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {

// The thread that uses the world uses it.
class Supervisor final : private Turns::Observer {
 public:
  // Whoever serves the verbs. No thread runs during a call, and none may wait.
  class Owner {
   public:
    // The process asks to join; set its host and number if it does.
    virtual void OnJoin(RealProcess& process) = 0;
    virtual void OnRequest(RealThread& thread) = 0;
    virtual void OnTurnEnd(RealProcess& process) = 0;
    virtual Nanos PauseAt(const ThreadStep& step) = 0;
    // Whether it must hear of each step, and each turn, of this thread.
    virtual bool Watches(const RealThread& thread) = 0;
    virtual void BeforeView() = 0;
    // Its process is about to exit, or if `signal` is not 0, to die from that.
    virtual void BeforeExit(RealThread& thread, int signal) = 0;
    virtual void OnExec(RealProcess& process) = 0;
    virtual void OnExit(RealProcess& process) = 0;
    // Changes whenever the run gets further.
    virtual uint64_t progress() const = 0;
    // As Turns::Observer::OnTick, but Stop ends the run.
    virtual void OnTick(Nanos real_time) = 0;

   protected:
    ~Owner() = default;
  };

  enum class End : uint8_t {
    kStopped,
    kDeadlock,
    kStall,  // For kStallTime, threads have only ticked and polled.
  };

  // `listener` is from InstallSeccompFilter in the command, which has yet to
  // exec. `faults` may be null. The rest must outlive the supervisor.
  Supervisor(Core& core, remote::Fd listener, remote::SharedState& shared,
             BootstrapFaults* faults, Owner& owner);
  ~Supervisor();

  // Call outside every task. It can be called again after a hang, if something
  // outside the run may end that.
  End Run();
  // No thread runs after this.
  void Stop();
  // Call, also from an event, after sending a signal to a process of the tree.
  void NoteSignal();

  const absl::Status& status() const { return status_; }
  // What the run has met that may not repeat, in words.
  const std::set<std::string>& doubts() const { return doubts_; }
  // Whose call is being served; otherwise who ran last. Null before any has.
  RealThread* current() const { return current_; }
  uint64_t turn_count() const { return turn_count_; }
  // For how long, in virtual time, the run has not got further.
  Nanos quiet_time() { return waits_.quiet_time(); }
  Turns& turns() { return turns_; }
  LoopbackTcp& tcp() { return tcp_; }
  const Steps& steps() const { return steps_; }

 private:
  void OnBirth(RealThread& thread, const RealThread* parent) override;
  void OnExec(RealThread& thread) override;
  void OnChange(RealThread& thread) override;
  void OnExit(RealProcess& process) override;
  bool OnTick(Nanos real_time) override;

  void Proxy(RealThread& thread);
  Answer Serve(RealThread& thread);
  Answer ServeHypercall(RealThread& thread);
  void IdleInSpin(RealThread& thread, remote::SpinKind kind);
  void IdleAfterEmptyPoll(RealThread& thread);
  void Exit(RealThread& thread);

  Core& core_;
  int64_t faults_seen_ = 0;  // At the start of the last verb.
  Scheduler& scheduler_;
  remote::SharedState& shared_;
  Owner& owner_;
  Turns turns_;
  Waits waits_;
  Steps steps_;
  Clocks clocks_;
  Futexes futexes_;
  ProcessTimers timers_;
  Polls polls_;
  LoopbackTcp tcp_;
  Transfers transfers_;
  Leases leases_;

  Task& caller_;
  RealThread* current_ = nullptr;
  uint64_t turn_count_ = 0;
  uint32_t free_polls_ = 0;  // For the turn that is about to start.
  bool signals_sent_ = false;
  bool stopped_ = false;
  absl::Status status_;
  std::set<std::string> doubts_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_SUPERVISOR_H_
