// Any command, as the subject of a search.
#ifndef FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_
#define FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_

#include <sys/types.h>

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "faults/search/subject.h"
#include "tools/runner/run.h"

namespace faultline::runner {

struct CommandOptions {
  std::vector<std::string> command;
  bool leaks = false;
  absl::Duration timeout = absl::Seconds(10);
  // The statuses with which it may exit under a fault, beside 0. Empty is all.
  std::set<int> handled_exits;
  // Whether each worker gets a network namespace, so that commands with fixed
  // ports can run side by side.
  bool isolate = false;
};

class CommandSubject final : public faults::Subject {
 public:
  explicit CommandSubject(CommandOptions options)
      : options_(std::move(options)) {}

  absl::StatusOr<faults::RunResult> Run(
      const faults::Plan& plan, const faults::RunOptions& options) override;

 private:
  absl::StatusOr<RunOutcome> RunPatiently(RunRequest request);

  CommandOptions options_;
  pid_t isolated_ = 0;  // The process that has its namespace.
  std::set<std::string> confirmed_hangs_;
  bool has_hidden_deadline_ = false;
};

// Whether the command, under `plan`, ends as it should in a network namespace
// of its own. Runs it once, in a child process.
bool WorksIsolated(CommandOptions options, const faults::Plan& plan);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_
