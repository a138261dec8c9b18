// The Platform of a simulated host.
#ifndef FAULTLINE_VERBS_SIM_OS_SIMULATED_PLATFORM_H_
#define FAULTLINE_VERBS_SIM_OS_SIMULATED_PLATFORM_H_

#include <memory>

#include "transport/platform/platform.h"
#include "verbs_sim/os/bootstrap_network.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/os/system_info.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {

// Its threads are tasks. The arguments must outlive it.
std::unique_ptr<Platform> NewSimulatedPlatform(Core& core,
                                               Descriptors& descriptors,
                                               SystemInfo& system,
                                               BootstrapNetwork& network,
                                               HostId host);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_SIMULATED_PLATFORM_H_
