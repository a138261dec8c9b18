// What /proc says about the processes of a run.
#ifndef FAULTLINE_TOOLS_RUNNER_PROCESS_TREE_H_
#define FAULTLINE_TOOLS_RUNNER_PROCESS_TREE_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace faultline::runner {

bool IsDescendant(pid_t pid, pid_t ancestor);
// Parents come before their children.
std::vector<pid_t> DescendantsOf(pid_t ancestor);
std::string ProgramOf(pid_t pid);
// Its folder, its program, its words, an empty word and its environment, each
// with a zero. Empty for a child of a fork that has started no program.
std::string InvocationOf(pid_t pid);
// Its wait status; 0 once its parent has taken that.
int StatusOfZombie(pid_t pid);

// What a thread may be woken by, as far as its system call shows.
enum class BlockedOn : uint8_t {
  kNothing,  // It runs, or its wait has a time limit.
  kStandardInput,
  kFile,
  kSocket,
  kConnection,
  kPoll,  // poll, select or epoll_wait.
  kOther,
};

struct ThreadState {
  pid_t thread = 0;
  bool ended = false;
  BlockedOn blocked_on = BlockedOn::kNothing;
  absl::string_view call;  // In which it is blocked: "recv".
  uint64_t sleeps = 0;     // Times that it has given up its core.
  uint64_t cpu_ticks = 0;
};

std::vector<ThreadState> ThreadsOf(pid_t pid);

// Whether an alarm, a POSIX timer or a timerfd may yet wake the process.
bool MayHaveTimer(pid_t pid);
// Whether it has a handler for a signal that may come from outside.
bool CatchesSignals(pid_t pid);
bool ListensOnTcp(pid_t pid);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_PROCESS_TREE_H_
