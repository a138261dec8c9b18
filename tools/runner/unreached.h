// Why programs of a run did not reach its NIC.
#ifndef FAULTLINE_TOOLS_RUNNER_UNREACHED_H_
#define FAULTLINE_TOOLS_RUNNER_UNREACHED_H_

#include <string>
#include <vector>

#include "tools/runner/run.h"
#include "tools/runner/run_directory.h"

namespace faultline::runner {

// A sentence for each program of the finished run that the drop-in cannot
// serve, and one more if no process reached the NIC. While some did, it leaves
// out programs that show no sign of using RDMA.
std::vector<std::string> ExplainUnreached(const RunRequest& request,
                                          const RunDirectory& directory,
                                          bool any_reached);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_UNREACHED_H_
