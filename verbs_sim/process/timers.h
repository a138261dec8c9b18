// Alarms, interval timers, POSIX timers and timerfds, on virtual time. The
// kernel still delivers the signal or wakes the reader.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_TIMERS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_TIMERS_H_

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <ctime>
#include <functional>
#include <map>
#include <utility>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/turns.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim {

class ProcessTimers {
 public:
  // Calls `on_signal` from within an event, each time that it has sent one.
  ProcessTimers(Waits& waits, const Turns& turns,
                std::function<void()> on_signal)
      : waits_(waits), turns_(turns), on_signal_(std::move(on_signal)) {}

  Answer Call(RealThread& thread);
  // Call before a read, which may be of a timerfd.
  void BeforeRead(RealThread& thread);
  void OnExec(const RealProcess& process);
  void OnExit(const RealProcess& process);

 private:
  // Timerfds count down from here, and POSIX timers up. A timerfd belongs to no
  // one process: its `process` and `fd` are only where it was last seen.
  static constexpr int64_t kAlarmId = -1;

  struct Entry final : Timer {
    void Fire() override { timers->Expire(*this); }

    ProcessTimers* timers = nullptr;
    const RealProcess* process = nullptr;
    int64_t id = 0;
    clockid_t clock = CLOCK_MONOTONIC;
    sigevent event = {};
    int fd = -1;
    Nanos due = 0;
    Nanos interval = 0;
    int overrun = 0;
    // Expirations since its descriptor became readable. They wake nobody.
    uint64_t unannounced = 0;
  };

  Entry& Make(const RealProcess& process, int64_t id);
  Entry* Find(const RealProcess& process, int64_t id);
  Entry& AlarmOf(const RealProcess& process);
  Entry* OfDescriptor(RealThread& thread);
  Answer Create(RealThread& thread);
  Answer IntervalTimer(RealThread& thread);
  Answer SetTime(RealThread& thread, Entry& entry);
  itimerspec SettingOf(const Entry& entry) const;
  void Arm(Entry& entry, Nanos delay, Nanos interval);
  void Expire(Entry& entry);
  remote::Fd FindDescriptor(Entry& entry);
  bool AddTicks(Entry& entry, uint64_t ticks);
  void SendSignal(Entry& entry, int64_t missed);

  Waits& waits_;
  const Turns& turns_;
  const std::function<void()> on_signal_;
  std::map<std::pair<pid_t, int64_t>, Entry> entries_;  // By process and id.
  int64_t made_ = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_TIMERS_H_
