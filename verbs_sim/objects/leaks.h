// The `leak` finding.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_LEAKS_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_LEAKS_H_

#include "verbs_sim/objects/process.h"

namespace faultline::sim::nic {

// Reports each object that the process should have destroyed, newest first.
// Closing a context does not exempt what was made through it.
void ReportLeaks(const Process& process);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_LEAKS_H_
