// Lets one thread of a process tree run, and waits, in real time, until
// everything that it set off has come to rest. It knows who was born, who died
// and who has a signal to take, and nothing of virtual time.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_TURNS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_TURNS_H_

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stacks/stopped_process.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/spin_prober.h"
#include "verbs_sim/process/system_calls.h"

namespace faultline::sim {

// Between calls no thread of the tree runs.
class Turns {
 public:
  // Told once all is at rest, in an order that does not depend on timing.
  class Observer {
   public:
    // `parent` is null for the command.
    virtual void OnBirth(RealThread& thread, const RealThread* parent) = 0;
    virtual void OnExec(RealThread& thread) = 0;
    // It has come back from the kernel, or died.
    virtual void OnChange(RealThread& thread) = 0;
    virtual void OnExit(RealProcess& process) = 0;
    // About every 20 ms of real time, at no fixed point of the run, with the
    // time since the start. False abandons the turn, and no thread runs again.
    virtual bool OnTick(Nanos real_time) = 0;

   protected:
    ~Observer() = default;
  };

  Turns(remote::Fd listener, Observer& observer)
      : listener_(std::move(listener)), observer_(observer) {}

  // Waits for the command's first call.
  void Start();
  // Answers the call in which `thread` is parked. See SpinProber for the last.
  void Run(RealThread& thread, Answer answer, bool others_paused);
  // Call after sending a signal to a process of the tree.
  void NoteSignal();
  // Calls OnTick if that is due, and gives its latest result.
  bool Tick();
  // From now on, a debugger may take threads. Call again and again while none
  // runs.
  void ServeDebugger();

  // The addresses of its stack. One that is parked is none the wiser; any other
  // must not run on afterwards.
  std::string StackOf(RealThread& thread, stacks::StoppedProcess& process);

  // Those that live, oldest first.
  const std::vector<RealProcess*>& processes() const { return live_; }
  std::vector<RealThread*> threads() const;

 private:
  void Settle();
  void AwaitRunning();
  bool Receive(Nanos patience);
  void Arrive(const TrappedCall& call);
  RealThread& Adopt(pid_t tid);
  void FindNewborn();
  void MarkRunning(RealThread& thread);
  void LookAt(RealThread& thread);
  bool WaitsInKernel(RealThread& thread, char state);
  void LookAtKernelWaits();
  void LookForSignals();
  void Bury(RealThread& thread);
  void Announce();

  SeccompListener listener_;
  Observer& observer_;
  std::deque<RealProcess> all_processes_;
  std::deque<RealThread> all_threads_;
  std::vector<RealProcess*> live_;
  std::map<pid_t, RealThread*> by_tid_;
  std::vector<RealThread*> running_;
  std::vector<RealThread*> in_kernel_;
  int address_spaces_ = 0;
  std::optional<Nanos> start_;
  Nanos next_tick_ = 0;
  bool going_ = true;
  bool debugged_ = false;

  // The present turn.
  RealThread* holder_ = nullptr;
  std::optional<CallFamily> passed_;  // The call that the kernel carries out.
  bool shares_memory_ = false;        // With the child that it makes.
  std::optional<SpinProber> prober_;
  bool signals_sent_ = false;
  bool children_changed_ = false;
  std::vector<RealThread*> born_;
  std::vector<RealThread*> changed_;
  std::vector<RealProcess*> exited_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_TURNS_H_
