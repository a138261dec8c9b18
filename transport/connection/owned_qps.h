// Owns one connection's QPs, from their creation until they are destroyed or
// handed on as spares.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_OWNED_QPS_H_
#define FAULTLINE_TRANSPORT_CONNECTION_OWNED_QPS_H_

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "transport/connection/data_plane.h"
#include "transport/connection/queue_pairs.h"
#include "transport/device/retired_identities.h"

namespace faultline::internal {

class Connection;
class ConnectionTable;

// A QP in RESET, which a later connection with the same needs can use.
struct SpareQp {
  SharedHandle<ibv_qp> qp;
  ibv_qp_init_attr request = {};
  ibv_qp_cap granted = {};
};

// Each `qps` is the connection's, at a time when no other thread has it.
class OwnedQps {
 public:
  OwnedQps(ConnectionTable& table, Connection& connection);

  // Adds a lane to `qps`, with one of `spares` if one fits.
  void Plan(QueuePairs& qps, QpSpec spec, std::vector<SpareQp>& spares);
  // Takes what QueuePairs::Prepare made. So a failure at any later step rolls
  // back through the same teardown as a close.
  void AdoptNew(const QueuePairs& qps);
  void NoteHalted(const QueuePairs& qps);
  // Keeps later connections from these QP numbers with these PSNs. Only the
  // first call counts. `quiet`: nothing was in flight when the QPs stopped.
  void RetireIdentities(const QueuePairs& qps, bool quiet);
  // Once they are in RESET.
  std::vector<SpareQp> MakeSpares(const QueuePairs& qps);
  // Gives them to the reaper, whose every try wakes the connection.
  void Destroy();
  // Lets go of the queues, once no QP is left.
  void Clear();

  bool AllowsPsn(size_t lane, Direction direction, uint32_t psn) const {
    return retired_.Allows(lanes_[lane].qp->qp_num, direction, psn);
  }
  // Whether `qp` served an earlier connection, and is in RTS now. An event
  // that says otherwise is then the earlier one's.
  bool IsRearmedAndWell(const ibv_qp* qp) const;
  bool uses_srq(size_t lane) const { return !!lanes_[lane].spec.srq; }
  // Whether each is in ERR or RESET, or gone.
  bool fenced() const { return std::ranges::all_of(lanes_, &Lane::fenced); }
  bool with_reaper() const { return with_reaper_ > 0; }
  // Why a destroy last failed; OK if none has.
  absl::Status DestroyError() const;

 private:
  struct Lane {
    QpSpec spec;
    SharedHandle<ibv_qp> qp;
    RetiredIdentities::Slot retired_slot;
    bool rearmed = false;
    bool fenced = false;
    absl::Status destroy_error;
  };

  ConnectionTable& table_;
  Connection& connection_;
  RetiredIdentities& retired_;
  std::vector<Lane> lanes_;
  int with_reaper_ = 0;
  bool identities_retired_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_OWNED_QPS_H_
