// Starts a command, and sees to it that nothing outlives the run.
//
// The command is the child of a small process, the subreaper, which adopts
// every orphan below it. When the runner is done, or dies, the subreaper kills
// them all and removes the run's directory.
#ifndef FAULTLINE_TOOLS_RUNNER_SUBREAPER_H_
#define FAULTLINE_TOOLS_RUNNER_SUBREAPER_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {

struct Launch {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE, on top of the runner's.
  std::string directory;                 // The run's.
  // If not empty, the command writes both streams to this file, reads nothing,
  // and has no terminal.
  std::string output;
  sigset_t signal_mask = {};
  rlimit files = {};
  int inherited = -1;  // A descriptor that the command keeps, or -1.
  // The subreaper is then process 1 of new namespaces, and speaks of processes
  // by their ids there. The command's system calls wait for the listener.
  bool deterministic = false;
};

// How a child of the subreaper ended: the command, or an orphan.
struct ChildExit {
  pid_t pid = 0;
  int wait_status = 0;
};

class Subreaper {
 public:
  // Forks, so the process must have no other threads.
  static absl::StatusOr<std::unique_ptr<Subreaper>> Start(const Launch& launch);
  // Returns once every process is gone.
  ~Subreaper();

  pid_t pid() const { return pid_; }
  pid_t command() const { return command_; }

  sim::remote::Fd TakeListener() { return std::move(listener_); }
  // Not OK once the command could not be run, or the subreaper was killed.
  const absl::Status& status() const { return status_; }

  // Readable when Read has something.
  int fd() const { return socket_.get(); }
  // Waits for the next exit. Nothing after an error, or for the answer to Ask.
  std::optional<ChildExit> Read();
  // The answer follows the exits of all its children that have ended by now.
  void Ask();

 private:
  Subreaper() = default;

  std::string program_;
  pid_t pid_ = 0;
  pid_t command_ = 0;
  sim::remote::Fd socket_;
  sim::remote::Fd listener_;
  absl::Status status_;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_SUBREAPER_H_
