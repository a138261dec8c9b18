// The one-event path: an RC message that is certain to succeed is copied from
// its source to its destination at once. Anything else goes by packets, so
// every error has one implementation.
#ifndef FAULTLINE_VERBS_SIM_NIC_WHOLE_MESSAGE_H_
#define FAULTLINE_VERBS_SIM_NIC_WHOLE_MESSAGE_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "verbs_sim/nic/keys.h"
#include "verbs_sim/nic/nic_qp.h"
#include "verbs_sim/objects/cluster.h"
#include "verbs_sim/objects/qp.h"
#include "verbs_sim/objects/work_queue.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim::nic {

inline bool MayTravelWhole(const Qp& qp) {
  return qp.type == IBV_QPT_RC && qp.profile().whole_messages &&
         !qp.cluster.WantsPackets();
}

// Lives for one event. Call IsCertain first, and the rest only if it is true.
class WholeMessage {
 public:
  WholeMessage(NicQp& qp, SendRequest& request) : qp_(qp), request_(request) {}

  // Changes nothing.
  bool IsCertain(uint64_t first_psn);
  // Takes the port for the message's bytes, and returns when it may arrive.
  Nanos BookPort();
  // The request must have its PSNs by now.
  void Deliver();
  void TraceAnswer() const;

  NicQp& peer() const { return *peer_; }

 private:
  bool PeerWouldAccept();
  void MoveBytes();

  NicQp& qp_;
  SendRequest& request_;
  NicQp* peer_ = nullptr;
  DmaRanges local_;
  DmaRanges remote_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_NIC_WHOLE_MESSAGE_H_
