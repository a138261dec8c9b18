// The one table of the system calls that a deterministic run does not simply
// leave to the kernel.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_SYSTEM_CALLS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_SYSTEM_CALLS_H_

#include <sys/syscall.h>

#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

// Only x86-64 is supervised, but the tool builds for newer architectures too,
// which lack these.
#ifndef SYS_poll
enum : int {
  SYS_poll = -100,
  SYS_select,
  SYS_epoll_wait,
  SYS_time,
  SYS_alarm,
  SYS_pause,
  SYS_fork,
  SYS_vfork,
  SYS_open,
  SYS_access,
  SYS_stat,
  SYS_lstat,
};
#endif

namespace faultline::sim {

enum class CallFamily : uint8_t {
  kFutex,
  kSleep,
  kYield,
  kClock,
  kTimer,
  kPoll,
  kRead,
  kWrite,
  kAccept,
  kSocket,
  kRandom,
  kBirth,
  kExec,
  kExit,
  kSignal,  // May leave a signal pending for another thread.
  kSignalWait,
  kChildWait,
  kPrctl,
  kLook,     // Counted, so that a loop that waits for a file lets others run.
  kArrival,  // Only stops a new thread before it can do anything.
  // The rest never reach the supervisor.
  kKernelWait,  // If it blocks, other threads run meanwhile.
  kRefused,     // Fails with ENOSYS, as on an older kernel.
};

struct SystemCall {
  bool trapped() const { return family < CallFamily::kKernelWait; }

  int number;
  absl::string_view name;  // As plans and reports spell it; several share one.
  CallFamily family;
};

absl::Span<const SystemCall> AllSystemCalls();
// Null for one that is passed through.
const SystemCall* FindSystemCall(int64_t number);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_SYSTEM_CALLS_H_
