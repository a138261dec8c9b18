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
#include "verbs_sim/process/waits.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim {

class ProcessTimers {
 public:
  // Calls `on_signal` from within an event, each time that it has sent one.
  ProcessTimers(Waits& waits, std::function<void()> on_signal)
      : waits_(waits), on_signal_(std::move(on_signal)) {}

  Answer Call(RealThread& thread);
  void OnExec(const RealProcess& process);
  void OnExit(const RealProcess& process);

 private:
  // Timers that are a descriptor's count down from here, and POSIX timers up.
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
  bool AddTicks(const Entry& entry, uint64_t ticks);
  void SendSignal(const Entry& entry);

  Waits& waits_;
  const std::function<void()> on_signal_;
  std::map<std::pair<pid_t, int64_t>, Entry> entries_;  // By process and id.
  int64_t made_ = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_TIMERS_H_
