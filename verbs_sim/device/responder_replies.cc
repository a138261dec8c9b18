// What a responder sends back. Replies leave in order, and a long read leaves
// in bursts, fetching its bytes as it goes.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/device/responder.h"

namespace faultline::sim::nic {

void Responder::Acknowledge(const Packet& request, uint8_t syndrome,
                            uint32_t psn) {
  if (qp_.type != IBV_QPT_RC) return;
  // An earlier QP's packet can provoke one, which is still true of the present
  // connection. Had that packet been accepted, it would be the finding.
  // So while this QP's peer is not known, neither is whom the answer is for.
  const uint64_t requester =
      qp_.peer == 0 ? 0 : std::max(request.sender, qp_.peer);
  Queue({.headers = {.role = PacketRole::kAcknowledge,
                     .operation = request.operation,
                     .syndrome = syndrome,
                     .psn = psn & kPsnMask},
         .requester = requester});
}

void Responder::AcknowledgeWhole(ibv_wr_opcode operation, const Qp& sender) {
  Queue({.headers = {.role = PacketRole::kAcknowledge,
                     .operation = operation,
                     .psn = (expected_ - 1) & kPsnMask},
         .requester = sender.incarnation});
}

void Responder::Respond(const Packet& request, uint64_t found, bool repeated) {
  Queue({.headers = {.role = PacketRole::kResponse,
                     .operation = request.operation,
                     .psn = request.psn,
                     .key = request.key,
                     .length = request.length,
                     .address = request.address,
                     .compare_add = found},
         .requester = request.sender,
         .repeated = repeated});
}

// A duplicate changes nothing: a read is fetched again, an atomic gets its
// saved result, and anything else is only acknowledged.
void Responder::Repeat(const Packet& request) {
  if (!FetchesData(request.operation)) {
    if (request.wants_ack) Acknowledge(request, kAck, expected_ - 1);
    return;
  }
  for (uint32_t i = 0; i < served_.size(); ++i) {
    const Served& served = served_[i];
    const auto index =
        static_cast<uint32_t>(PsnDistance(request.psn, served.psn));
    if (index >= served.packets || served.operation != request.operation) {
      continue;
    }
    // The requester has gone back, and will ask again for all that follows.
    replies_.RemoveIf([&](const Reply& reply) {
      return PsnDistance(reply.headers.psn, served.psn) >= 0;
    });
    return Respond(request, served.found, true);
  }
}

void Responder::Queue(const Reply& reply) {
  Reply& queued = replies_.Append() = reply;
  queued.headers.msn = msn();
  if (!reply_timer_.pending()) SendReplies();
}

void Responder::SendReplies() {
  for (int packets = 0; !replies_.empty() && qp_.running(); ++packets) {
    if (packets == kBurstPackets) {
      return qp_.core.scheduler().Set(reply_timer_, last_departure_);
    }
    SendReplyPacket();
  }
}

void Responder::SendReplyPacket() {
  Reply& reply = replies_.front();
  Headers& rest = reply.headers;
  Wire& wire = qp_.network.wire();
  Packet& packet = wire.Draft(qp_);
  rest.dest_qpn = packet.dest_qpn;
  static_cast<Headers&>(packet) = rest;
  packet.meant_for = reply.requester;

  Denial denial = Denial::kNone;
  if (rest.role == PacketRole::kResponse && !IsAtomic(rest.operation)) {
    const uint32_t bytes = std::min(rest.length, qp_.attr.mtu);
    Extent extent;
    denial = ResolveRemote(qp_, rest.key, rest.address, bytes,
                           IBV_ACCESS_REMOTE_READ, extent);
    if (denial == Denial::kNone) {
      packet.payload.resize(bytes);
      DmaRead(extent, packet.payload.data(), {qp_, nullptr});
      packet.last = bytes == rest.length;
      rest.first = false;
      rest.psn = (rest.psn + 1) & kPsnMask;
      rest.address += bytes;
      rest.length -= bytes;
    } else {
      packet.role = PacketRole::kAcknowledge;
      packet.syndrome = kNakAccess;
    }
  }
  // A late duplicate of a finished read must not break the connection.
  const bool fatal = denial != Denial::kNone && !reply.repeated;
  if (packet.last) replies_.PopFront();
  last_departure_ = wire.Send(qp_, last_arrival_);
  if (fatal) {
    FailWith(kNakAccess, absl::StrCat("could not finish an RDMA_READ: ",
                                      Explain(denial, "its rkey")));
  }
}

}  // namespace faultline::sim::nic
