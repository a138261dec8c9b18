#include "verbs_sim/nic/whole_message.h"

#include <algorithm>
#include <cassert>

#include "absl/types/span.h"
#include "verbs_sim/nic/buffer_check.h"
#include "verbs_sim/nic/dma.h"

namespace faultline::sim::nic {

bool WholeMessage::IsCertain(uint64_t first_psn) {
  assert(qp_.type == IBV_QPT_RC && !StaysLocal(request_.opcode));
  peer_ = qp_.ReachablePeer();
  return peer_ != nullptr && peer_->responder.IsIdleAt(first_psn) &&
         peer_->attr.mtu == qp_.attr.mtu &&
         (qp_.peer == 0 || qp_.peer == peer_->incarnation) &&
         request_.opcode != IBV_WR_SEND_WITH_INV &&
         !qp_.FetchesIntoCqe(request_) && PeerWouldAccept() &&
         (request_.is_inline() ||
          ResolveList(*qp_.pd, request_.sges, 0, request_.length,
                      FetchesData(request_.opcode), local_) == KeyError::kNone);
}

bool WholeMessage::PeerWouldAccept() {
  const ibv_wr_opcode opcode = request_.opcode;
  if (TakesReceive(opcode)) {
    // A fault may yet fail the receive.
    const Ring<RecvRequest>& receives = peer_->receives().requests;
    if (receives.empty() || qp_.cluster.WantsWork()) return false;
    if (IsSend(opcode)) {
      const SgeList& sges = receives.front().sges;
      return request_.length <= TotalBytes(sges) &&
             ResolveList(peer_->receive_pd(), sges, 0, request_.length, true,
                         remote_) == KeyError::kNone;
    }
  }
  if (FetchesData(opcode) && std::max<int>(qp_.attr.max_rd_atomic, 1) >
                                 peer_->attr.max_dest_rd_atomic) {
    return false;
  }
  if (IsAtomic(opcode) && (request_.remote_address % kAtomicBytes != 0 ||
                           !peer_->profile().atomics)) {
    return false;
  }
  const unsigned right = RemoteRightFor(opcode);
  return (peer_->attr.access & right) != 0 &&
         ResolveRemote(*peer_, request_.key, request_.remote_address,
                       request_.length, right, remote_) == KeyError::kNone;
}

// The port may run one latency ahead, so that small messages share an event.
Nanos WholeMessage::BookPort() {
  const Qp& sender = request_.opcode == IBV_WR_RDMA_READ ? *peer_ : qp_;
  const uint64_t packets = PacketsFor(request_.length, qp_.attr.mtu);
  return qp_.cluster.wire.Occupy(*sender.attr.path.source,
                                 request_.length + packets * kHeaderBytes) -
         static_cast<Nanos>(qp_.profile().latency);
}

void WholeMessage::MoveBytes() {
  const DmaCause here = {qp_, &request_.posted};
  const DmaCause there = {*peer_,
                          IsSend(request_.opcode)
                              ? &peer_->receives().requests.front().posted
                              : &request_.posted};
  CheckBufferUnchanged(qp_, request_, local_);
  const char* inline_data = request_.inline_data.data();
  if (IsAtomic(request_.opcode)) {
    const uint64_t found =
        DmaAtomic(remote_.front(), request_.opcode, request_.compare_add,
                  request_.swap, there);
    DmaWrite(local_, &found, here);
  } else if (request_.opcode == IBV_WR_RDMA_READ) {
    DmaCopy(absl::MakeSpan(local_), here, absl::MakeSpan(remote_), there);
  } else if (IsSend(request_.opcode) &&
             CqeData::Fits(peer_->profile(), request_.length)) {
    char gathered[CqeData::kMaxBytes];
    DmaRead(local_, gathered, here);
    DmaWrite(remote_, request_.is_inline() ? inline_data : gathered, there,
             &peer_->receive_data);
  } else if (request_.is_inline()) {
    DmaWrite(remote_, inline_data, there);
  } else {
    DmaCopy(absl::MakeSpan(remote_), there, absl::MakeSpan(local_), here);
  }
}

void WholeMessage::Deliver() {
  assert(peer_ != nullptr && request_.stage == SendStage::kStarted);
  ++qp_.cluster.counters.whole_messages;
  if (qp_.core.tracing()) {
    TraceWhole(qp_,
               {.operation = request_.opcode,
                .psn = static_cast<uint32_t>(request_.first_psn & kPsnMask),
                .length = static_cast<uint32_t>(request_.length)},
               FetchesData(request_.opcode) ? 0 : request_.length);
  }
  MoveBytes();
  peer_->responder.AcceptWhole(request_, qp_);
  // Code may be watching its memory between polls.
  if (IsWrite(request_.opcode) || IsAtomic(request_.opcode)) {
    qp_.core.scheduler().Notify(peer_->process.node.id);
  }
}

void WholeMessage::TraceAnswer() const {
  if (!qp_.core.tracing()) return;
  const bool fetches = FetchesData(request_.opcode);
  const uint64_t psn = fetches ? request_.first_psn : request_.end_psn() - 1;
  TraceWhole(
      *peer_,
      {.role = fetches ? PacketRole::kResponse : PacketRole::kAcknowledge,
       .operation = request_.opcode,
       .psn = static_cast<uint32_t>(psn & kPsnMask),
       .msn = peer_->responder.msn()},
      request_.opcode == IBV_WR_RDMA_READ ? request_.length : 0);
}

}  // namespace faultline::sim::nic
