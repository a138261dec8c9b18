// The one-event path: an RC message that is certain to succeed is copied from
// its source to its destination at once. Anything else goes by packets, so
// every error has one implementation.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_WHOLE_MESSAGE_H_
#define FAULTLINE_VERBS_SIM_DEVICE_WHOLE_MESSAGE_H_

#include <cstdint>

#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"

namespace faultline::sim::nic {

inline bool MayTravelWhole(const Qp& qp) {
  return qp.type == IBV_QPT_RC && qp.profile().whole_messages &&
         !qp.network.WantsPackets();
}

// Lives for one event. Call IsCertain first, and the rest only if it is true.
class WholeMessage {
 public:
  WholeMessage(Qp& qp, SendRequest& request) : qp_(qp), request_(request) {}

  // Changes nothing.
  bool IsCertain(uint64_t first_psn);
  // Takes the port for the message's bytes, and returns when it may arrive.
  Nanos BookPort();
  // The request must have its PSNs by now.
  void Deliver();
  void TraceAnswer() const;

  Qp& peer() const { return *peer_; }

 private:
  static constexpr int kMostExtents = 64;  // The largest max_sge.
  struct Extents {
    Extent at[kMostExtents];
    int count = 0;
  };

  static bool Resolve(const Pd& pd, const SgeList& sges, uint64_t length,
                      bool write, Extents& extents);
  static void Copy(Extents& to, const DmaCause& writer, Extents& from,
                   const DmaCause& reader);
  bool PeerWouldAccept();
  bool ResolveOwnBuffer();
  void MoveBytes();
  [[gnu::noinline]] void MoveIntoCqe(const DmaCause& reader,
                                     const DmaCause& writer);

  Qp& qp_;
  SendRequest& request_;
  Qp* peer_ = nullptr;
  Extents local_;
  Extents remote_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_WHOLE_MESSAGE_H_
