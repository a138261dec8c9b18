// The files that a host's processes see under /sys/class/infiniband and
// /dev/infiniband.
#ifndef FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_
#define FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_

#include "absl/status/status.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/world.h"

namespace faultline::runner {

// Call again when a port or device has changed.
absl::Status WriteSystemView(sim::Host& host, const RunDirectory& directory);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_
