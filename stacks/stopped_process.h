// Reads the stacks of another process's threads, through ptrace and libdw.
#ifndef FAULTLINE_STACKS_STOPPED_PROCESS_H_
#define FAULTLINE_STACKS_STOPPED_PROCESS_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"

struct Dwfl;

namespace faultline::stacks {

// It knows the modules that the process had when it was made.
class StoppedProcess {
 public:
  explicit StoppedProcess(pid_t pid);

  // Stops the thread for a moment, and returns its addresses (see unwind.h);
  // none if it has ended, or ptrace is not allowed. A thread stops only when it
  // can take a signal: `release` is called once it has been asked to.
  std::string StackOf(pid_t thread, absl::FunctionRef<void()> release = [] {});

 private:
  std::string Unwind(pid_t thread);

  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
};

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_STOPPED_PROCESS_H_
