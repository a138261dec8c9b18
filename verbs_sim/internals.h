// A world's insides, for Faultline's own layers and tests: depend on
// //verbs_sim:internal. Not a public header.
#ifndef FAULTLINE_VERBS_SIM_INTERNALS_H_
#define FAULTLINE_VERBS_SIM_INTERNALS_H_

#include "verbs_sim/world.h"

namespace faultline::sim {

class BootstrapFaults;
class Core;
class Descriptors;
class Fabric;
class RdmaCm;

Core& CoreOf(World& world);
Descriptors& DescriptorsOf(World& world);
Fabric& FabricOf(World& world);
RdmaCm& CmOf(World& world);

// Whether World::OnRestart has named it.
bool HasRestartTasks(const Host& host);
// Whether it was given a task while it was down, and still is.
bool HasPostponedTasks(const Host& host);

// Whether any host has been crashed or killed, even if it runs again.
bool HasStoppedAHost(World& world);

// Not owned; null for none.
void SetBootstrapFaults(World& world, BootstrapFaults* faults);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_INTERNALS_H_
