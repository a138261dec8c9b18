// Drives a run on the real clock, with the kernel ordering its processes.
#ifndef FAULTLINE_TOOLS_RUNNER_REAL_TIME_H_
#define FAULTLINE_TOOLS_RUNNER_REAL_TIME_H_

#include "absl/status/statusor.h"
#include "tools/runner/command_run.h"
#include "tools/runner/run.h"

namespace faultline::runner {

// `run` has been started.
absl::StatusOr<RunOutcome> DriveInRealTime(CommandRun& run);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_REAL_TIME_H_
