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

// Not owned; null for none.
void SetBootstrapFaults(World& world, BootstrapFaults* faults);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_INTERNALS_H_
