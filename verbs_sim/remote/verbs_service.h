// Carries out clients' verbs and connection manager commands on the simulator.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_VERBS_SERVICE_H_
#define FAULTLINE_VERBS_SIM_REMOTE_VERBS_SERVICE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/remote/protocol.h"
#include "verbs_sim/remote/server.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world.h"

namespace faultline::sim::remote {

// `world` has an external clock and no real descriptors. It and `shared` must
// outlive the service.
class VerbsService {
 public:
  VerbsService(World& world, SharedState& shared);
  ~VerbsService();

  // Makes `session` the process that findings call `name`.
  void Join(Session& session, absl::string_view name);
  void Leave(Session& session, LeakCheck check);

  // Answers the verb or command in the session's mailbox. Returns its errno, or
  // 0.
  int Serve(Session& session);
  // Tells the fabric what the process has unmapped since it was last told.
  void NoteUnmapped(Session& session);

  // As RdmaCm's.
  bool Listens(const Session& session) const;
  bool AwaitsFirstPeer(const Session& session) const;
  // Counts the completions and events that clients have been shown.
  uint64_t deliveries() const { return deliveries_; }

 private:
  class Process;
  struct CqFlag {
    Session* owner;
    uint32_t index;
  };
  struct Descriptor {
    Session* owner;
    Readiness readiness;
  };

  void OnCqReady(const ibv_cq* cq);
  void OnReadable(int fd, bool readable);
  void DropFlag(const ibv_cq* cq);

  World& world_;
  SharedState& shared_;
  absl::flat_hash_map<const Session*, std::unique_ptr<Process>> processes_;
  absl::flat_hash_map<const ibv_cq*, CqFlag> flags_;
  std::vector<uint32_t> free_flags_;
  uint32_t next_flag_ = SharedState::kNoFlag + 1;
  // By the world's number for each.
  absl::flat_hash_map<int, Descriptor> descriptors_;
  uint64_t deliveries_ = 0;
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_VERBS_SERVICE_H_
