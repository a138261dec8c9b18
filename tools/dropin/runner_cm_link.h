// How the drop-in librdmacm reaches the runner and the process's plan, which
// the drop-in libibverbs holds.
#ifndef FAULTLINE_TOOLS_DROPIN_RUNNER_CM_LINK_H_
#define FAULTLINE_TOOLS_DROPIN_RUNNER_CM_LINK_H_

#include "verbs_sim/abi/rdmacm/link.h"

namespace faultline::dropin {

// The same in a forked child. Outside a run, its commands fail with ENODEV.
abi::CmLink& LinkToRunner();

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_RUNNER_CM_LINK_H_
