#include "examples/incident/dialer.h"
#include "faultline/faults/testing.h"

namespace {

// This program aborts when a destroy is refused, by choice, so only set-up is
// swept. The plans in plans/ run as they are.
bool IsSetUp(const faultline::faults::Rule& site) {
  return site.where == faultline::Verb::kCreateQp ||
         site.where == faultline::Verb::kModifyQp;
}

FAULT_MATRIX(Dialer, ShutsDown,
             .kinds = {faultline::faults::FaultKind::kCallError},
             .sites = IsSetUp) {
  world.Run("host0", [&](faultline::sim::Host& host) {
    // The address of the world's first host.
    if (DialAll(host.verbs(), {"10.0.0.1", "10.0.0.1", "10.0.0.1"}) < 3) {
      cell.FailedCleanly("a peer was skipped");
    }
  });
}

}  // namespace
