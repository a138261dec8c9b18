// Any command, as the subject of a search.
#ifndef FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_
#define FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "faults/search/subject.h"
#include "tools/runner/run.h"

namespace faultline::runner {

class CommandSubject final : public faults::Subject {
 public:
  // Each cell is `command` with its own plan. With `isolate`, each worker gets
  // a network namespace, so that commands with fixed ports can run side by
  // side. A deterministic cell has its own.
  CommandSubject(RunRequest command, bool isolate);

  absl::StatusOr<faults::RunResult> Run(
      const faults::Plan& plan, const faults::RunOptions& options) override;
  bool runs_in_worker() const override { return false; }

  // How many times its limit a deterministic cell gets, if its hang is in
  // doubt.
  static constexpr int kTimeLimitsOfADoubt = 4;

 private:
  struct Stalls;

  absl::StatusOr<RunOutcome> RunPatiently(RunRequest request);

  RunRequest command_;
  bool isolate_;
  pid_t isolated_ = 0;              // The process that has its namespace.
  std::shared_ptr<Stalls> stalls_;  // Shared with the other workers; or null.
};

// Whether the command, under `plan`, ends as it should in a network namespace
// of its own. Runs it once, in a child process.
bool WorksIsolated(const RunRequest& command, const faults::Plan& plan);

// Why a search of the command cannot be deterministic; empty if it can. Runs it
// a few times, in child processes. With `insist`, only the kernel is a reason.
absl::StatusOr<std::string> ObstacleToDeterminism(RunRequest command,
                                                  const faults::Plan& plan,
                                                  int jobs, bool insist);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_COMMAND_SUBJECT_H_
