// Binding and invalidating memory windows, as the NIC executes it.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_WINDOWS_H_
#define FAULTLINE_VERBS_SIM_DEVICE_WINDOWS_H_

#include <cstdint>

#include "verbs_sim/device/work.h"

namespace faultline::sim::nic {

// Runs a BIND_MW or a LOCAL_INV, or marks it as failed.
[[gnu::noinline]] void ExecuteLocally(Qp& qp, SendRequest& request);

// False unless `rkey` is that of a type 2 window in the QP's PD.
bool Invalidate(Qp& qp, uint32_t rkey);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_WINDOWS_H_
