// Ports and address vectors, as verbs name them.
#ifndef FAULTLINE_VERBS_SIM_VERBS_ADDRESS_H_
#define FAULTLINE_VERBS_SIM_VERBS_ADDRESS_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "verbs_sim/fabric/topology.h"
#include "verbs_sim/verbs/verb_call.h"

namespace faultline::sim::nic {

// Both refuse the call when they fail.
Port* FindPort(VerbCall& call, const Hca& device, uint32_t number);
bool ResolvePath(VerbCall& call, const Hca& device, const ibv_ah_attr& address,
                 ResolvedPath& path);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_VERBS_ADDRESS_H_
