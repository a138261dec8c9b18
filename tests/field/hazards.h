// What must happen in a run for it to be the field case that it is named after.
#ifndef FAULTLINE_TESTS_FIELD_HAZARDS_H_
#define FAULTLINE_TESTS_FIELD_HAZARDS_H_

#include <cstdint>
#include <map>

#include "absl/time/time.h"
#include "verbs_sim/world.h"

namespace faultline::field {

enum class Hazard : uint8_t {
  kInjectedFault,  // The plan's faults are all that it takes.
  kEventsOfTwoCqs,
  kQpDestroyedInError,
  kSrqQpDestroyedWithoutLastWqe,
  kCompletionOfDestroyedQp,
  kOldCompletionWithNewQpsNumber,
  kQpNumberConnectedAgain,
  kUnequalMtus,
  kCqOutgrown,
  kReadDepthOfWeakerPeer,
  kFullSendQueue,
  kOverLockedMemoryLimit,
};

// When each was first seen.
using HazardsSeen = std::map<Hazard, absl::Duration>;

// Watches the verbs of every host, above the plan's faults. `seen` must outlive
// the world.
void WatchForHazards(sim::World& world, HazardsSeen& seen);

}  // namespace faultline::field

#endif  // FAULTLINE_TESTS_FIELD_HAZARDS_H_
