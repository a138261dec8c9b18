// Where the threads of a deterministic run are.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_THREAD_STACKS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_THREAD_STACKS_H_

#include <sys/types.h>

#include <map>
#include <string>

#include "stacks/stopped_process.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/turns.h"

namespace faultline::sim {

// Each gives addresses, as stacks/unwind.h describes them.
class ThreadStacks {
 public:
  explicit ThreadStacks(Turns& turns) : turns_(turns) {}

  // Of one that is parked.
  std::string Now(RealThread& thread);

  // While a hang is near, looks at each thread after its turn. A limit finds a
  // loop at any of its calls, and one hang would otherwise look like several.
  void AfterTurn(RealThread* thread, bool hang_is_near);
  // Once a hang is near: whether AfterTurn still looks at it.
  bool NeedsLooksAt(const RealThread& thread);
  // For the hang.
  std::string OfWait(RealThread& thread);

 private:
  struct Loop {
    int looks = 0;
    std::string addresses;
  };

  std::string Read(RealThread& thread);

  Turns& turns_;
  std::map<pid_t, stacks::StoppedProcess> processes_;
  std::map<const RealThread*, Loop> loops_;  // Never iterated.
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_THREAD_STACKS_H_
