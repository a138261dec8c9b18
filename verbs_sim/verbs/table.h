// The verbs table of a simulated process.
#ifndef FAULTLINE_VERBS_SIM_VERBS_TABLE_H_
#define FAULTLINE_VERBS_SIM_VERBS_TABLE_H_

#include <memory>

#include "transport/verbs/verbs.h"

namespace faultline::sim::nic {

struct Process;

// It passes each call to the function of the same name in entry_points.h.
std::unique_ptr<Verbs> NewVerbsTable(Process& process);
// `table` must have come from there.
Process& ProcessOf(Verbs& table);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_VERBS_TABLE_H_
