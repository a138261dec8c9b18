// Tells which of a server's objects pile up from one client to the next.
#ifndef FAULTLINE_TOOLS_RUNNER_PILE_UP_H_
#define FAULTLINE_TOOLS_RUNNER_PILE_UP_H_

#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "tools/runner/conductor_protocol.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/types.h"

namespace faultline::runner {

// Objects are alike if one call stack has made them. What a server makes once,
// pools, or keeps for its last few clients is no leak.
class PileUp {
 public:
  // So many clients in a row must each have left one.
  static constexpr size_t kMostClients = 24;

  void OnClient(sim::Nanos time) { clients_.push_back({time}); }
  // A server's call from this stack has succeeded.
  void OnCall(uint32_t stack);

  // `held` is what the servers have, after at least two clients. `provoked`
  // says that the first of those met a fault. With kDone, only the leaks are
  // left in it.
  Census Count(std::vector<sim::HeldObject>& held, bool provoked);

 private:
  struct Client {
    sim::Nanos start = 0;
    std::set<uint32_t> calls = {};
  };

  std::vector<Client> clients_;
  bool has_waited_ = false;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_PILE_UP_H_
