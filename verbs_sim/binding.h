// Which simulated host a call of linked libibverbs or librdmacm goes to.
#ifndef FAULTLINE_VERBS_SIM_BINDING_H_
#define FAULTLINE_VERBS_SIM_BINDING_H_

#include "verbs_sim/world.h"

namespace faultline::sim {

// That of the calling task. Outside the tasks, the one that made the verbs
// object `handle`, which may be null or wild. Makes a world if there is none.
Host& HostOfCaller(const void* handle);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_BINDING_H_
