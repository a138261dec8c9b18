// Which world the functions of libibverbs and of the C library belong to.
// The stand-ins know no World: verbs_sim/binding.cc defines these for them.
#ifndef FAULTLINE_VERBS_SIM_OS_STAND_INS_BINDING_H_
#define FAULTLINE_VERBS_SIM_OS_STAND_INS_BINDING_H_

#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {

// The world whose time the caller is on, or null for real time. A task is on
// its world's; other code, once it has called libibverbs in that world.
Core* CoreOfCaller();
// Those of the same world, which must exist.
Descriptors& DescriptorsOfCaller();

// Whether `core` is of the world that is made for a program that makes none.
bool IsDefaultWorld(const Core& core);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_STAND_INS_BINDING_H_
