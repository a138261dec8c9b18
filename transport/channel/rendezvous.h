// How a large message moves, once a receive has matched its RTS.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_RENDEZVOUS_H_
#define FAULTLINE_TRANSPORT_CHANNEL_RENDEZVOUS_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "absl/status/status.h"
#include "transport/channel/channel_state.h"
#include "transport/channel/operations.h"
#include "transport/channel/sender.h"

namespace faultline::internal {

// The receiver posts its own buffer on the large lane, and its CTS lets the
// sender send into it, so no key changes hands. Without such a lane, or where
// there can be no pad, the CTS has a key for exactly that buffer; the sender
// writes, and then sends a FIN.
class Rendezvous {
 public:
  Rendezvous(ChannelState& shared, Sender& sender)
      : shared_(shared), sender_(sender) {}

  bool idle() const {
    return awaiting_cts_.empty() && incoming_.empty() && awaiting_fin_.empty();
  }

  // Sending.

  // How many pieces one message may have, without being packed.
  size_t MaxPieces(bool on_device) const;
  void AwaitCts(Operation* send);
  void OnCts(uint64_t id, const Control& control);
  // Fails the sends that have had no CTS, and will get none.
  void AbandonSends(const absl::Status& cause);

  // Receiving.

  // Tells the sender that a receive has matched, and wants no payload.
  void Acknowledge(uint64_t rts_id);
  // Takes `receive->size` bytes of the message `receive->rts_id`, and concludes
  // the receive. After an error it has not been touched.
  absl::Status Receive(Operation* receive);
  // Posts the parts that the large lane has room for, with a CTS for each.
  void PostReceives();
  // A successful completion on that lane. Returns the field that is wrong, or
  // null.
  const char* OnPart(const ibv_wc& completion);
  bool awaits_fin() const { return !awaiting_fin_.empty(); }
  void OnFin();
  // Takes the parts that have landed with no completion. The QP has stopped.
  void Salvage() { TakePartsUpTo(LandedParts()); }
  // For a QP that cannot be stopped. A pad can be seen a moment before the
  // bytes in front of it, so this takes only the parts that had landed at
  // NoteLanded, and the QP must have been waited for since.
  void NoteLanded() { landed_at_failure_ = LandedParts(); }
  void SalvageNoted() { TakePartsUpTo(landed_at_failure_); }

  // Fails all that is under way.
  void Conclude(const absl::Status& cause);

 private:
  Lane& lane() const { return shared_.lane(kPayloads); }
  void SendCts(uint64_t rts_id, const Control& control);
  void SendPart(Operation* request, Operation& send, size_t length);
  absl::Status OpenWindow(Operation& receive);
  uint32_t NextPartBytes() const;
  // Counted as Lane::arrived; 0 if none is awaited.
  uint64_t LandedParts() const;
  void TakePartsUpTo(uint64_t landed);
  void TakePart();
  void FinishOldest(OperationList& receives);

  ChannelState& shared_;
  Sender& sender_;
  OperationList awaiting_cts_;
  // Receives whose payload is being written through a key.
  OperationList awaiting_fin_;
  // Those whose payload comes in parts, and the first that is not all posted.
  OperationList incoming_;
  Operation* unposted_ = nullptr;
  uint64_t parts_posted_ = 0;
  uint64_t landed_at_failure_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_RENDEZVOUS_H_
