// Drives a deterministic run: one thread at a time, on the world's clock.
#ifndef FAULTLINE_TOOLS_RUNNER_VIRTUAL_TIME_H_
#define FAULTLINE_TOOLS_RUNNER_VIRTUAL_TIME_H_

#include "absl/status/statusor.h"
#include "tools/runner/command_run.h"
#include "tools/runner/run.h"

namespace faultline::runner {

// `run` has been started.
absl::StatusOr<RunOutcome> DriveInVirtualTime(CommandRun& run);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_VIRTUAL_TIME_H_
