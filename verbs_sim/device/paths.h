// Ports and address vectors, as verbs name them.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_PATHS_H_
#define FAULTLINE_VERBS_SIM_DEVICE_PATHS_H_

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>

#include "verbs_sim/device/call.h"
#include "verbs_sim/device/topology.h"

namespace faultline::sim::nic {

constexpr uint32_t MtuBytes(int code) { return 128U << code; }
constexpr ibv_mtu MtuCode(uint64_t bytes) {
  return static_cast<ibv_mtu>(bytes == 0 ? 0 : std::countr_zero(bytes) - 7);
}

// Both refuse the call when they fail.
Port* FindPort(Call& call, const Device& device, uint32_t number);
bool ResolvePath(Call& call, const Device& device, const ibv_ah_attr& address,
                 Path& path);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_PATHS_H_
