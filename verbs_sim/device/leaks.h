// The `leak` finding.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_LEAKS_H_
#define FAULTLINE_VERBS_SIM_DEVICE_LEAKS_H_

#include "verbs_sim/device/topology.h"

namespace faultline::sim::nic {

// Reports each object that the process should have destroyed, newest first.
// Closing a context does not excuse what was made through it.
void ReportLeaks(const Process& process);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_LEAKS_H_
