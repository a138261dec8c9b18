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

struct ThreadState {
  pid_t thread = 0;
  bool ended = false;
  // The system call in which it sleeps with no time limit; otherwise empty.
  absl::string_view waits_in;
  bool waits_on_input = false;  // That call reads standard input.
  uint64_t sleeps = 0;          // Times that it has given up its core.
  uint64_t cpu_ticks = 0;
};

std::vector<ThreadState> ThreadsOf(pid_t pid);

// Whether an alarm, a POSIX timer or a timerfd may yet wake the process.
bool MayHaveTimer(pid_t pid);
bool ListensOnTcp(pid_t pid);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_PROCESS_TREE_H_
