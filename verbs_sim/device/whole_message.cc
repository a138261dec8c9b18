#include "verbs_sim/device/whole_message.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "absl/types/span.h"

namespace faultline::sim::nic {

bool WholeMessage::Resolve(const Pd& pd, const SgeList& sges, uint64_t length,
                           bool write, Extents& extents) {
  for (ibv_sge entry : sges) {
    entry.length =
        static_cast<uint32_t>(std::min<uint64_t>(entry.length, length));
    if (entry.length == 0) continue;
    length -= entry.length;
    if (ResolveLocal(pd, entry, write, extents.at[extents.count++]) !=
        Denial::kNone) {
      return false;
    }
  }
  return length == 0;
}

bool WholeMessage::IsCertain(uint64_t first_psn) {
  peer_ = qp_.ReachablePeer();
  return peer_ != nullptr && peer_->responder.IsIdleAt(first_psn) &&
         peer_->attr.mtu == qp_.attr.mtu &&
         (qp_.peer == 0 || qp_.peer == peer_->incarnation) &&
         request_.opcode != IBV_WR_SEND_WITH_INV &&
         !qp_.FetchesIntoCqe(request_) && PeerWouldAccept() &&
         ResolveOwnBuffer();
}

bool WholeMessage::ResolveOwnBuffer() {
  if (request_.source_version == qp_.device.keys.version()) {
    local_.at[0] = request_.source;
    local_.count = 1;
    return true;
  }
  return request_.is_inline() ||
         Resolve(*qp_.pd, request_.sges, request_.length,
                 FetchesData(request_.opcode), local_);
}

bool WholeMessage::PeerWouldAccept() {
  const ibv_wr_opcode opcode = request_.opcode;
  if (TakesReceive(opcode)) {
    // A fault may yet fail the receive.
    const Ring<RecvRequest>& receives = peer_->receives().requests;
    if (receives.empty() || qp_.network.WantsWork()) return false;
    if (IsSend(opcode)) {
      return Resolve(peer_->receive_pd(), receives.front().sges,
                     request_.length, true, remote_);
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
  remote_.count = request_.length == 0 ? 0 : 1;
  return (peer_->attr.access & right) != 0 &&
         ResolveRemote(*peer_, request_.key, request_.remote_address,
                       request_.length, right, remote_.at[0]) == Denial::kNone;
}

// The port may run one latency ahead, so that small messages share an event.
Nanos WholeMessage::BookPort() {
  const Qp& sender = request_.opcode == IBV_WR_RDMA_READ ? *peer_ : qp_;
  const uint64_t packets = PacketsFor(request_.length, qp_.attr.mtu);
  return qp_.network.wire().Occupy(*sender.attr.path.source,
                                   request_.length + packets * kHeaderBytes) -
         static_cast<Nanos>(qp_.profile().latency);
}

void WholeMessage::Copy(Extents& to, const DmaCause& writer, Extents& from,
                        const DmaCause& reader) {
  if (to.count == 1 && from.count == 1) [[likely]] {
    return DmaCopy(to.at[0], writer, from.at[0], reader);
  }
  for (int t = 0, f = 0; t < to.count;) {
    Extent& target = to.at[t];
    Extent& source = from.at[f];
    const uint64_t bytes = std::min(target.length, source.length);
    DmaCopy({target.region, target.address, bytes}, writer,
            {source.region, source.address, bytes}, reader);
    target.address += bytes;
    target.length -= bytes;
    source.address += bytes;
    source.length -= bytes;
    if (target.length == 0) ++t;
    if (source.length == 0) ++f;
  }
}

void WholeMessage::MoveIntoCqe(const DmaCause& reader, const DmaCause& writer) {
  char gathered[CqeData::kMaxBytes];
  const char* bytes = request_.inline_data.data();
  if (!request_.is_inline()) {
    CheckBufferUnchanged(qp_, request_,
                         absl::MakeConstSpan(local_.at, local_.count));
    Gather(*qp_.pd, request_.sges, 0, gathered, request_.length, reader);
    bytes = gathered;
  }
  ScatterToCqe(peer_->receive_pd(), peer_->receives().requests.front().sges,
               bytes, request_.length, writer, peer_->responder.cqe_data());
}

void WholeMessage::MoveBytes() {
  const DmaCause here = {qp_, &request_.posted};
  const DmaCause there = {*peer_,
                          IsSend(request_.opcode)
                              ? &peer_->receives().requests.front().posted
                              : &request_.posted};
  if (IsAtomic(request_.opcode)) {
    const uint64_t found =
        DmaAtomic(remote_.at[0], request_.opcode, request_.compare_add,
                  request_.swap, there);
    Scatter(*qp_.pd, request_.sges, 0, &found, sizeof found, here);
  } else if (request_.opcode == IBV_WR_RDMA_READ) {
    Copy(local_, here, remote_, there);
  } else if (IsSend(request_.opcode) &&
             CqeData::Fits(peer_->profile(), request_.length)) {
    MoveIntoCqe(here, there);
  } else if (request_.is_inline()) {
    const char* bytes = request_.inline_data.data();
    for (int i = 0; i < remote_.count; bytes += remote_.at[i++].length) {
      DmaWrite(remote_.at[i], bytes, there);
    }
  } else {
    CheckBufferUnchanged(qp_, request_,
                         absl::MakeConstSpan(local_.at, local_.count));
    Copy(remote_, there, local_, here);
  }
}

void WholeMessage::Deliver() {
  ++qp_.network.counters().whole_messages;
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
