// Runs a scenario in a cell, and checks the transport's invariants there:
//   1. Each accepted operation gets exactly one result, which is "done" under
//      faults that can be ridden out.
//   2. Success means the right bytes, once and in order.
//   3. A buffer is released only when no NIC can reach it.
//   4. No handle is lost or destroyed twice (the simulator's findings).
//   5. Teardown ends in bounded time.
//   6. Nothing of the first connection shows in the second.
//   7. Once faults stop, a new connection works and everything is reclaimed.
#ifndef FAULTLINE_TESTS_MATRICES_HARNESS_H_
#define FAULTLINE_TESTS_MATRICES_HARNESS_H_

#include "faults/plan/plan.h"
#include "faults/testing/cell.h"
#include "tests/scenarios/scenarios.h"
#include "verbs_sim/world.h"

namespace faultline::matrices {

enum class Teardown {
  // The contexts outlive the faults, and carry the second connection too.
  kEndpoints,
  // The contexts are closed under faults, and the platform can fail too.
  kContexts,
};

// On the hosts "client" and "server".
void RunScenario(sim::World& world, faults::Cell& cell,
                 const scenarios::Scenario& scenario,
                 const scenarios::Setup& setup,
                 Teardown teardown = Teardown::kEndpoints);

// Whether the transport must ride out a fault like this one.
bool TransportRidesOut(const faults::Rule& rule);

}  // namespace faultline::matrices

#endif  // FAULTLINE_TESTS_MATRICES_HARNESS_H_
