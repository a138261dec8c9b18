// The verbs table of a client process: the simulator in `faultline run`.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_
#define FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_

#include <memory>

#include "transport/verbs/verbs.h"
#include "verbs_sim/remote/connection.h"
#include "verbs_sim/remote/mirrors.h"

namespace faultline::sim::remote {

// Every verb is one round trip, but for a poll that finds nothing. `connection`
// must have joined before each call. Both arguments must outlive the table.
std::unique_ptr<Verbs> NewRemoteVerbs(RunnerConnection& connection,
                                      Mirrors& mirrors);

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_
