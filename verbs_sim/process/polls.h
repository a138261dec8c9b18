// poll, select and epoll_wait; and the calls that wait for a signal.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_POLLS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_POLLS_H_

#include <poll.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/waits.h"

namespace faultline::sim {

class Polls {
 public:
  Polls(Waits& waits, Steps& steps) : waits_(waits), steps_(steps) {}

  // For CallFamily::kPoll and kSignalWait.
  Answer Call(RealThread& thread);
  Answer AwaitSignal(RealThread& thread);

 private:
  struct Limits {
    Nanos timeout;
    uint64_t mask_address;  // Of the signals to block meanwhile; 0 for none.
  };

  static std::optional<Limits> LimitsOf(const RealThread& thread);
  Answer Poll(RealThread& thread, const Limits& limits);
  Answer Select(RealThread& thread, const Limits& limits);
  Answer Epoll(RealThread& thread, const Limits& limits);
  // Fills in `revents`, and returns how many entries have any; or else what to
  // answer for a signal.
  Answer Wait(RealThread& thread, std::vector<pollfd>& entries,
              const Limits& limits);

  Waits& waits_;
  Steps& steps_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_POLLS_H_
