// A client and a server on the transport, run under a field case's plan.
#ifndef FAULTLINE_TESTS_FIELD_SERVICE_H_
#define FAULTLINE_TESTS_FIELD_SERVICE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "faults/plan/plan.h"
#include "tests/field/hazards.h"
#include "transport/transport.h"
#include "verbs_sim/fabric.h"

namespace faultline::field {

struct ServiceOptions {
  // What the run must come to. A plan with no fault has to name another.
  Hazard hazard = Hazard::kInjectedFault;
  // Rules that lead there, for a hazard that the transport otherwise avoids.
  std::string more_rules;
  ContextOptions context;
  size_t object_bytes = 16384;  // Of each put and get.
  absl::Duration operation_timeout = absl::Seconds(8);
  // After its first round, the client only listens for up to this long.
  absl::Duration idle = absl::ZeroDuration();
  absl::Duration between_connections = absl::Milliseconds(1);
  // Runs on the client before it connects.
  std::function<void(Context&)> prepare;
};

struct ServiceRecord {
  int rounds = 0;
  std::vector<Completion> failed_operations;
  // The client's endpoints that failed, and its last that became ready.
  std::vector<EndpointInfo> failed_endpoints;
  EndpointInfo last_ready;
  absl::Duration first_ready_at;
  std::shared_ptr<const ContextCounters> client;
  std::shared_ptr<const ContextCounters> server;
  sim::FabricCounters fabric;
  HazardsSeen hazards;
};

inline constexpr int kServiceRounds = 2;

// The client connects, and in each round puts, gets and sends a burst. It
// connects again after a failure, and between rounds drops its connection with
// work in flight. Fails the test unless:
//   - every rule of `plan` fires, and the hazard arises;
//   - there is no finding, not even a leak;
//   - every operation gets one result, and what succeeds has the right bytes;
//   - no buffer can be reached, or is written, after its release;
//   - every round ends, unless the plan has crashed the server.
ServiceRecord RunService(faults::Plan plan, const ServiceOptions& options);

}  // namespace faultline::field

#endif  // FAULTLINE_TESTS_FIELD_SERVICE_H_
