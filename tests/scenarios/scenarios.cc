#include "tests/scenarios/scenarios.h"

namespace faultline::scenarios {
namespace {

ContextOptions Shrunk(std::vector<LaneOptions> lanes) {
  ContextOptions options;
  for (LaneOptions& lane : lanes) {
    lane.send_depth = lane.receive_depth = 4;
    if ((lane.purposes & LaneOptions::kRegular) != 0) lane.buffer_bytes = 512;
  }
  options.data.lanes = std::move(lanes);
  options.data.max_send_buffers = 8;
  options.data.cq_entries = 64;
  return options;
}

}  // namespace

Setup FiveLanes() {
  return {"FiveLanes", Shrunk(DefaultLanes()), Shrunk(DefaultLanes())};
}

Setup OneLaneWithSrq() {
  ContextOptions options = Shrunk({LaneOptions()});
  options.data.srq_depth = 8;
  return {"OneLaneWithSrq", options, options};
}

Setup UnlikeTables() {
  return {"UnlikeTables", Shrunk(DefaultLanes()), Shrunk({LaneOptions()})};
}

std::vector<const Scenario*> AllScenarios() {
  return {&kBasicTransfer, &kEagerMessages,     &kLargeMessages,
          &kMatching,      &kActiveMessages,    &kFlowControl,
          &kTimeout,       &kOneSided,          &kAtomics,
          &kRevocation,    &kRegistrationCache, &kSharedContext};
}

ContextOptions OptionsFor(const Scenario& scenario, ContextOptions options) {
  if (scenario.configure != nullptr) scenario.configure(options.data);
  return options;
}

void Play(void (*role)(Party&), Party& party) {
  if (party.ok()) role(party);
  party.AllDone();
  party.HangUp();
}

}  // namespace faultline::scenarios
