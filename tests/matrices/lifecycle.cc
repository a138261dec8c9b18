// The transport's main matrix: two hosts open, connect, move data in every
// way, and tear everything down, all under faults. `faultline demo` runs it.
#include "faults/testing.h"
#include "tests/matrices/harness.h"
#include "tests/scenarios/scenarios.h"

namespace faultline::matrices {

FAULT_MATRIX(Transport, ConnectTransferTeardown,
             .world = {.real_descriptors = false}) {
  RunScenario(world, cell, scenarios::kBasicTransfer, scenarios::FiveLanes(),
              Teardown::kContexts);
}

}  // namespace faultline::matrices
