// The reliable half of the requester: acknowledgements, responses and retries.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/device/requester.h"
#include "verbs_sim/device/whole_message.h"

namespace faultline::sim::nic {

void Requester::Receive(const Packet& packet) {
  // An answer to no outstanding packet is a duplicate or a ghost.
  const int32_t distance = PsnDistance(packet.psn, unacknowledged_);
  if (distance < 0 || unacknowledged_ + distance >= sent_) return;
  const uint64_t psn = unacknowledged_ + distance;
  qp_.NoteAccepted(packet);

  const bool is_ack =
      packet.role == PacketRole::kAcknowledge && packet.syndrome == kAck;
  if (!AcknowledgeBefore(is_ack ? psn + 1 : psn)) {
    // Every packet after the gap says the same, so only the first counts.
    if (!went_back_) Retry("a response was lost");
  } else if (packet.role == PacketRole::kResponse) {
    TakeResponse(packet);
  } else if (IsRnrNak(packet.syndrome)) {
    TakeRnrNak(packet.syndrome);
  } else if (!is_ack) {
    TakeNak(packet.syndrome);
  }
  RingDoorbell();
}

// False if that would pass over a read or an atomic that has not been answered.
bool Requester::AcknowledgeBefore(uint64_t psn) {
  uint64_t limit = psn;
  for (uint32_t i = 0; reads_outstanding_ != 0 && i < queue_.size(); ++i) {
    const SendRequest& request = queue_[i];
    if (request.stage != Stage::kStarted || request.first_psn >= psn) break;
    if (FetchesData(request.opcode)) {
      limit = std::max(request.first_psn, unacknowledged_);
      break;
    }
  }
  if (limit > unacknowledged_) Advance(limit);
  return limit == psn;
}

void Requester::Advance(uint64_t psn) {
  unacknowledged_ = psn;
  next_ = std::max(next_, psn);
  went_back_ = false;
  RefillRetries();
  while (mid_request() && queue_.front().end_psn() <= psn) {
    Finish(IBV_WC_SUCCESS);
  }
  waiting_ = Waiting::kNo;
  RestartAckTimer();
  if (qp_.owes_drained_event) qp_.CheckDrained();
}

void Requester::TakeResponse(const Packet& packet) {
  SendRequest& request = queue_.front();
  if (request.opcode != packet.operation) {
    return Fail(IBV_WC_BAD_RESP_ERR, "the response is to another operation");
  }
  const bool atomic = IsAtomic(request.opcode);
  const uint64_t offset = (unacknowledged_ - request.first_psn) * qp_.attr.mtu;
  const uint64_t bytes =
      std::min<uint64_t>(request.length - offset, qp_.attr.mtu);
  if (!atomic && packet.payload.size() != bytes) {
    return Fail(
        IBV_WC_LOC_LEN_ERR,
        absl::StrCat("a response has ", packet.payload.size(), " bytes, not ",
                     bytes, "; do the path MTUs differ?"));
  }
  const void* data = packet.payload.data();
  if (atomic) data = &packet.compare_add;
  const DmaCause cause = {qp_, &request.posted};
  request.response_in_cqe = qp_.FetchesIntoCqe(request);
  const Denial denial =
      request.response_in_cqe
          ? ScatterToCqe(*qp_.pd, request.sges, data, bytes, cause,
                         request.extras().response)
          : Scatter(*qp_.pd, request.sges, offset, data, bytes, cause);
  if (denial != Denial::kNone) {
    return Fail(IBV_WC_LOC_PROT_ERR, Explain(denial, "its lkey"));
  }
  Advance(unacknowledged_ + 1);
}

void Requester::TakeNak(uint8_t syndrome) {
  switch (syndrome) {
    case kNakSequence:
      if (!went_back_) Retry("the peer expects an earlier PSN");
      return;
    case kNakInvalidRequest:
      return Fail(IBV_WC_REM_INV_REQ_ERR, "the peer found it invalid");
    case kNakAccess:
      return Fail(IBV_WC_REM_ACCESS_ERR, "the peer refused its rkey");
    default:
      return Fail(IBV_WC_REM_OP_ERR, "the peer could not carry it out");
  }
}

void Requester::TakeRnrNak(uint8_t timer_code) {
  if (waiting_ != Waiting::kNo) return;
  if (qp_.attr.rnr_retry != kEndlessRetries && rnr_retries_left_-- == 0) {
    return Fail(
        IBV_WC_RNR_RETRY_EXC_ERR,
        absl::StrCat("the peer had no receive posted, and rnr_retry is ",
                     qp_.attr.rnr_retry));
  }
  retries_left_ = qp_.attr.retry_cnt;  // The peer is alive.
  GoBack();
  waiting_ = Waiting::kRnrTimer;
  rnr_time_ = qp_.core.now();
  rnr_delay_ = RnrDelay(timer_code);
  qp_.core.scheduler().Set(retry_timer_, rnr_time_ + rnr_delay_);
}

void Requester::Retry(const char* cause) {
  const bool endless =
      qp_.attr.retry_cnt == kEndlessRetries && qp_.profile().retry_7_is_endless;
  if (!endless && retries_left_-- == 0) {
    return Fail(IBV_WC_RETRY_EXC_ERR,
                absl::StrCat(cause, ", and retry_cnt is ", qp_.attr.retry_cnt));
  }
  GoBack();
}

void Requester::GoBack() {
  cursor_ = 0;
  next_ = unacknowledged_;
  went_back_ = true;
  retry_timer_.Cancel();
  run_timer_.Cancel();
}

void Requester::RestartAckTimer() {
  if (unacknowledged_ == sent_ || qp_.attr.timeout == 0) {
    return retry_timer_.Cancel();
  }
  qp_.core.scheduler().Set(
      retry_timer_,
      std::max(qp_.core.now(), last_departure_) + AckTimeout(qp_.attr.timeout));
}

void Requester::OnRetryTimer() {
  if (!qp_.running()) return;
  if (waiting_ == Waiting::kNo) {
    Retry("nothing was acknowledged in time");
  } else if (PeerStillLacksReceive()) {
    // Every retry would get the same NAK until something changes. Leaving them
    // out lets the world see at once that it hangs.
    waiting_ = Waiting::kParked;
    qp_.Explain("a request waits for its peer to post a receive");
    return qp_.network.Park(*this);
  } else {
    waiting_ = Waiting::kNo;
  }
  Run();
}

bool Requester::PeerStillLacksReceive() const {
  if (qp_.attr.rnr_retry != kEndlessRetries || !MayTravelWhole(qp_)) {
    return false;
  }
  Qp* peer = qp_.ReachablePeer();
  return peer != nullptr && peer->receives().requests.empty() &&
         peer->responder.claim() == nullptr &&
         PsnDistance(unacknowledged_, peer->responder.expected_psn()) == 0;
}

void Requester::Unpark() {
  if (waiting_ != Waiting::kParked) return;
  waiting_ = Waiting::kRnrTimer;
  const Nanos periods = (qp_.core.now() - rnr_time_) / rnr_delay_ + 1;
  qp_.core.scheduler().Set(retry_timer_, rnr_time_ + periods * rnr_delay_);
}

}  // namespace faultline::sim::nic
