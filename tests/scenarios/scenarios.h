// The data path's features, as scenarios that run on any backend: in fault
// matrices on the simulator, and on Soft-RoCE.
#ifndef FAULTLINE_TESTS_SCENARIOS_SCENARIOS_H_
#define FAULTLINE_TESTS_SCENARIOS_SCENARIOS_H_

#include <vector>

#include "tests/scenarios/party.h"
#include "transport/transport.h"

namespace faultline::scenarios {

// What each party does once they are connected.
struct Scenario {
  const char* name;
  void (*client)(Party&);
  void (*server)(Party&);
  // Changes both parties' options; may be null.
  void (*configure)(DataPathOptions&) = nullptr;
};

// Each party's lanes, all with small queues and pools.
struct Setup {
  const char* name;
  ContextOptions client;
  ContextOptions server;
};

// The largest eager message in every setup.
inline constexpr size_t kEagerLimit = 472;

Setup FiveLanes();
Setup OneLaneWithSrq();
// The parties' tables differ, so they fall back to one lane.
Setup UnlikeTables();

extern const Scenario kBasicTransfer;
extern const Scenario kEagerMessages;
extern const Scenario kLargeMessages;
extern const Scenario kMatching;
extern const Scenario kActiveMessages;
extern const Scenario kFlowControl;
extern const Scenario kTimeout;
extern const Scenario kOneSided;
extern const Scenario kAtomics;
extern const Scenario kRevocation;
extern const Scenario kRegistrationCache;
extern const Scenario kSharedContext;

// All of those.
std::vector<const Scenario*> AllScenarios();

// `options` as `scenario` needs them.
ContextOptions OptionsFor(const Scenario& scenario, ContextOptions options);
// Plays `role` on a party that has tried to connect, and hangs up.
void Play(void (*role)(Party&), Party& party);

}  // namespace faultline::scenarios

#endif  // FAULTLINE_TESTS_SCENARIOS_SCENARIOS_H_
