// Which steps of a run are worth a pause.
#ifndef FAULTLINE_TOOLS_RUNNER_PAUSE_SITES_H_
#define FAULTLINE_TOOLS_RUNNER_PAUSE_SITES_H_

#include <vector>

#include "faults/inject/fault_log.h"

namespace faultline::runner {

// Marks the steps that a search should pass over:
// - those of a server before it listens, when another process is to come. A
//   pause there would only find the script's `sleep` too short;
// - those that nobody can see, while their process has one thread.
void ExcludeIdleSteps(std::vector<faults::Site>& sites);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_PAUSE_SITES_H_
