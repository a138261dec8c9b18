#include "tools/runner/run.h"

#include "tools/runner/command_run.h"
#include "tools/runner/real_time.h"
#include "tools/runner/run_directory.h"
#include "tools/runner/virtual_time.h"

namespace faultline::runner {

absl::StatusOr<RunOutcome> RunCommand(const RunRequest& request) {
  const auto directory = RunDirectory::Create(
      {request.hardware, request.deterministic, request.cell});
  if (!directory.ok()) return directory.status();
  CommandRun run(request, **directory);
  if (absl::Status status = run.Start(); !status.ok()) return status;
  return request.deterministic ? DriveInVirtualTime(run) : DriveInRealTime(run);
}

}  // namespace faultline::runner
