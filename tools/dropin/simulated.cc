// The drop-in libibverbs over the simulator. The public functions come from
// //verbs_sim/abi, and the private ones from private_symbols.cc.
#include "tools/dropin/membership.h"
#include "verbs_sim/abi/table.h"
#include "verbs_sim/remote/remote_verbs.h"

namespace faultline {

absl::StatusOr<dropin::Nic> dropin::OpenNic(
    sim::remote::RunnerConnection& connection) {
  auto* mirrors = new sim::remote::Mirrors;
  return Nic{.verbs = NewRemoteVerbs(connection, *mirrors).release(),
             .mirrors = mirrors};
}

Verbs& abi::TableFor(const void* /*handle*/) { return dropin::ProcessTable(); }

}  // namespace faultline
