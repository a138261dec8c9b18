#include "verbs_sim/device/responder.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/device/windows.h"
#include "verbs_sim/wire/address.h"

namespace faultline::sim::nic {
namespace {

ibv_wc ReceiveCompletion(const Headers& last, uint64_t bytes,
                         uint32_t source_qpn) {
  ibv_wc wc = {};
  wc.opcode = IsWrite(last.operation) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  wc.byte_len = static_cast<uint32_t>(bytes);
  wc.src_qp = source_qpn;
  if (HasImmediate(last.operation)) wc.wc_flags = IBV_WC_WITH_IMM;
  if (last.operation == IBV_WR_SEND_WITH_INV) wc.wc_flags = IBV_WC_WITH_INV;
  if (wc.wc_flags != 0) wc.imm_data = last.immediate;
  return wc;
}

}  // namespace

void Responder::Receive(const Packet& packet) {
  if (qp_.type == IBV_QPT_UD) return ServeDatagram(packet);
  if (!IsInSequence(packet)) return;
  NoteFirstPacket();
  const Verdict verdict = Serve(packet);
  if (!verdict.has_value() || !IsRnrNak(verdict->syndrome)) {
    qp_.NoteAccepted(packet);
  }
  if (verdict.has_value()) return Reject(packet, *verdict);
  nak_sent_ = false;
  if (FetchesData(packet.operation)) return;
  expected_ = (expected_ + 1) & kPsnMask;
  if (packet.last) FinishMessage(packet, packet.source_qpn);
  if (packet.wants_ack) Acknowledge(packet, kAck, packet.psn);
}

bool Responder::IsInSequence(const Packet& packet) {
  const int32_t distance = PsnDistance(packet.psn, expected_);
  if (qp_.type == IBV_QPT_UC) {
    // A gap costs the message in progress; any first packet starts afresh.
    if (distance != 0 || packet.first) message_ = Message::kNone;
    if (packet.first) expected_ = packet.psn;
    return packet.first || message_ != Message::kNone;
  }
  if (distance < 0) Repeat(packet);
  if (distance > 0 && !std::exchange(nak_sent_, true)) {
    Acknowledge(packet, kNakSequence, expected_);
  }
  return distance == 0;
}

Responder::Verdict Responder::Serve(const Packet& packet) {
  if (Verdict verdict = CheckOpcode(packet)) return verdict;
  if (Verdict verdict = CheckLength(packet)) return verdict;
  if (packet.first) received_ = 0;
  if (IsSend(packet.operation)) return ServeSend(packet);
  if (IsWrite(packet.operation)) return ServeWrite(packet);
  return ServeFetch(packet);
}

Responder::Verdict Responder::CheckOpcode(const Packet& packet) const {
  Message continues = Message::kNone;
  if (!packet.first) {
    continues = IsSend(packet.operation) ? Message::kSend : Message::kWrite;
  }
  if (continues != message_) {
    return Objection{kNakInvalidRequest,
                     "the packet does not follow from the one before it"};
  }
  const unsigned right = RemoteRightFor(packet.operation);
  if ((qp_.attr.access & right) != right) {
    return Objection{kNakInvalidRequest, "qp_access_flags does not allow it"};
  }
  return std::nullopt;
}

Responder::Verdict Responder::CheckLength(const Packet& packet) const {
  const uint64_t bytes = packet.payload.size();
  if (!qp_.profile().check_packet_length || bytes == qp_.attr.mtu ||
      (packet.last && bytes < qp_.attr.mtu)) {
    return std::nullopt;
  }
  return Objection{kNakInvalidRequest,
                   absl::StrCat("a packet has ", bytes,
                                " bytes, and the path MTU is ", qp_.attr.mtu)};
}

void Responder::TakeReceive() {
  Ring<RecvRequest>& requests = qp_.receives().requests;
  RecvRequest& oldest = requests.front();
  claim_.wr_id = oldest.wr_id;
  claim_.sges.TakeFrom(oldest.sges);
  claim_.posted = oldest.posted;
  requests.PopFront();
  has_claim_ = true;
  if (Srq* srq = qp_.srq; srq != nullptr && requests.size() < srq->limit) {
    srq->limit = 0;
    srq->context->Raise(IBV_EVENT_SRQ_LIMIT_REACHED, *srq);
  }
}

Responder::Verdict Responder::Claim(const Packet& packet) {
  if (has_claim_) return std::nullopt;
  if (qp_.receives().requests.empty()) {
    return Objection{static_cast<uint8_t>(kRnrNak | qp_.attr.min_rnr_timer),
                     "no receive is posted"};
  }
  TakeReceive();
  if (!qp_.network.WantsWork()) return std::nullopt;
  const std::optional<WorkFault> fault = qp_.network.faults().OnExecute(
      {.at = qp_.Site(packet.path.source),
       .cq = qp_.recv_cq->ordinal,
       .is_send = false,
       .opcode = ReceiveCompletion(packet, 0, 0).opcode});
  if (!fault.has_value() || fault->status == IBV_WC_SUCCESS) {
    return std::nullopt;
  }
  Syndrome nak = kNakOperation;
  if (fault->status == IBV_WC_LOC_LEN_ERR) nak = kNakInvalidRequest;
  if (fault->status == IBV_WC_LOC_ACCESS_ERR) nak = kNakAccess;
  return Objection{nak, "a fault was injected", fault->status,
                   fault->vendor_err};
}

Responder::Verdict Responder::Fill(uint64_t offset, const void* bytes,
                                   uint64_t length, Route route) {
  const bool specific =
      qp_.profile().local_errors == Profile::LocalErrors::kSpecific;
  if (offset + length > claim_.sges.bytes()) {
    return Objection{
        specific ? kNakInvalidRequest : kNakOperation,
        absl::StrCat("the receive holds only ", claim_.sges.bytes(), " bytes"),
        specific ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_QP_OP_ERR};
  }
  const Pd& pd = qp_.receive_pd();
  const DmaCause cause = {qp_, &claim_.posted};
  const Denial denial =
      route == Route::kCqe
          ? ScatterToCqe(pd, claim_.sges, bytes, length, cause, cqe_data_)
          : Scatter(pd, claim_.sges, offset, bytes, length, cause);
  if (denial == Denial::kNone) return std::nullopt;
  return Objection{kNakOperation, Explain(denial, "the receive's lkey"),
                   specific ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_QP_OP_ERR};
}

Responder::Verdict Responder::ServeSend(const Packet& packet) {
  if (Verdict verdict = Claim(packet)) return verdict;
  const uint64_t bytes = packet.payload.size();
  const bool in_cqe =
      packet.first && packet.last && CqeData::Fits(qp_.profile(), bytes);
  if (Verdict verdict = Fill(received_, packet.payload.data(), bytes,
                             in_cqe ? Route::kCqe : Route::kDma)) {
    return verdict;
  }
  if (packet.last && packet.operation == IBV_WR_SEND_WITH_INV &&
      !Invalidate(qp_, packet.immediate)) {
    return Objection{kNakAccess, "the key to invalidate is no type 2 window's",
                     IBV_WC_LOC_ACCESS_ERR};
  }
  received_ += bytes;
  message_ = Message::kSend;
  return std::nullopt;
}

Responder::Verdict Responder::ServeWrite(const Packet& packet) {
  if (packet.first) {
    write_key_ = packet.key;
    write_address_ = packet.address;
    write_length_ = packet.length;
  }
  const uint64_t bytes = packet.payload.size();
  const uint64_t remaining = write_length_ - received_;
  if (packet.last ? bytes != remaining : bytes >= remaining) {
    return Objection{kNakInvalidRequest,
                     "the packets do not add up to the write's length"};
  }
  // Only the last packet shows that there is an immediate.
  const bool notifies = packet.last && HasImmediate(packet.operation);
  if (notifies) {
    if (Verdict verdict = Claim(packet)) return verdict;
  }
  Extent extent;
  const Denial denial =
      ResolveRemote(qp_, write_key_, write_address_ + received_, remaining,
                    IBV_ACCESS_REMOTE_WRITE, extent);
  if (denial != Denial::kNone) {
    Objection objection = {kNakAccess, Explain(denial, "its rkey")};
    if (notifies && qp_.type == IBV_QPT_RC) {
      objection.receive_status =
          qp_.profile().imm_access_error == Profile::ImmAccessError::kLocal
              ? IBV_WC_LOC_ACCESS_ERR
              : IBV_WC_REM_ACCESS_ERR;
    }
    return objection;
  }
  extent.length = bytes;
  DmaWrite(extent, packet.payload.data(), {qp_, nullptr});
  qp_.core.scheduler().Notify(qp_.process.node.id);
  received_ += bytes;
  message_ = Message::kWrite;
  return std::nullopt;
}

Responder::Verdict Responder::ServeFetch(const Packet& packet) {
  const Profile& profile = qp_.profile();
  const bool atomic = IsAtomic(packet.operation);
  const int ahead = profile.check_read_depth ? packet.reads_ahead : 0;
  if (ahead >= qp_.attr.max_dest_rd_atomic) {
    return Objection{
        kNakInvalidRequest,
        absl::StrCat("max_dest_rd_atomic is ", qp_.attr.max_dest_rd_atomic,
                     ", and the peer has ", ahead + 1, " outstanding")};
  }
  if (atomic && (!profile.atomics || packet.address % kAtomicBytes != 0)) {
    return Objection{kNakInvalidRequest,
                     profile.atomics ? "its address is not a multiple of 8"
                                     : "the device has no atomics"};
  }
  Extent extent;
  const Denial denial =
      ResolveRemote(qp_, packet.key, packet.address, packet.length,
                    RemoteRightFor(packet.operation), extent);
  if (denial != Denial::kNone) {
    return Objection{kNakAccess, Explain(denial, "its rkey")};
  }
  uint64_t found = 0;
  if (atomic) {
    found = DmaAtomic(extent, packet.operation, packet.compare_add, packet.swap,
                      {qp_, nullptr});
    qp_.core.scheduler().Notify(qp_.process.node.id);
  }
  const uint32_t packets = PacketsFor(packet.length, qp_.attr.mtu);
  // The requester asks again only for what it still has outstanding.
  while (served_.size() > packet.reads_ahead) served_.PopFront();
  served_.Append() = {packet.psn, packets, found, packet.operation};
  expected_ = (expected_ + packets) & kPsnMask;
  ++msn_;
  Respond(packet, found, false);
  return std::nullopt;
}

void Responder::ServeDatagram(const Packet& packet) {
  if (packet.key != qp_.attr.qkey) {
    return qp_.Explain("dropped a datagram with another Q_Key");
  }
  const Path& path = packet.path;
  const auto bytes = static_cast<uint32_t>(packet.payload.size());
  Verdict verdict = Claim(packet);
  if (!verdict.has_value()) {
    qp_.NoteAccepted(packet);
    verdict = Fill(kGrhBytes, packet.payload.data(), bytes);
  }
  if (!verdict.has_value() && path.attr.is_global != 0) {
    const ibv_grh grh = MakeGrh(path.source_gid, path.attr.grh,
                                path.gid_type == IBV_GID_TYPE_ROCE_V2, bytes);
    verdict = Fill(0, &grh, kGrhBytes);
  }
  if (verdict.has_value()) return Reject(packet, *verdict);
  ibv_wc wc = ReceiveCompletion(packet, kGrhBytes + bytes, packet.source_qpn);
  if (path.attr.is_global != 0) wc.wc_flags |= IBV_WC_GRH;
  wc.slid = path.source->lid;
  wc.sl = path.attr.sl;
  if (qp_.profile().packet_type_in_sl && !path.source->infiniband) {
    wc.sl = RocePacketType(path.source_gid, path.gid_type);
  }
  Complete(wc, packet.solicited);
}

void Responder::Reject(const Packet& packet, const Objection& objection) {
  const std::string story = absl::StrCat(
      "refused a ", kWrOpcodeNames.Name(packet.operation), " from ",
      packet.path.source->node->name, ": ", objection.reason);
  const bool receive_fails = objection.receive_status != IBV_WC_SUCCESS;
  if (qp_.type != IBV_QPT_RC && !receive_fails) {
    message_ = Message::kNone;
    return qp_.Explain(story);
  }
  Acknowledge(packet, objection.syndrome, packet.psn);
  if (IsRnrNak(objection.syndrome)) {
    nak_sent_ = true;
    ++qp_.network.counters().rnr_naks;
    return;
  }
  // Earlier requests are still answered, and one of them may fail first.
  while (!replies_.empty()) SendReplyPacket();
  if (qp_.state == IBV_QPS_ERR) return;
  if (!receive_fails) {
    return FailWith(static_cast<Syndrome>(objection.syndrome), story);
  }
  ibv_wc wc = ReceiveCompletion(packet, 0, 0);
  wc.status = objection.receive_status;
  wc.vendor_err = objection.vendor_err;
  Complete(wc, false);
  qp_.MoveTo(IBV_QPS_ERR, story);
}

// With no completion to carry the error, an event does.
void Responder::FailWith(Syndrome nak, const std::string& reason) {
  if (qp_.profile().responder_events) {
    ibv_event_type event = IBV_EVENT_QP_FATAL;
    if (nak == kNakAccess) event = IBV_EVENT_QP_ACCESS_ERR;
    if (nak == kNakInvalidRequest) event = IBV_EVENT_QP_REQ_ERR;
    qp_.context->Raise(event, qp_);
  }
  qp_.MoveTo(IBV_QPS_ERR, reason);
}

void Responder::NoteFirstPacket() {
  if (heard_from_peer_) return;
  heard_from_peer_ = true;
  if (qp_.state == IBV_QPS_RTR && qp_.profile().responder_events) {
    qp_.context->Raise(IBV_EVENT_COMM_EST, qp_);
  }
}

void Responder::AcceptWhole(const SendRequest& request, Qp& sender) {
  NoteFirstPacket();
  if (qp_.peer == 0) qp_.peer = sender.incarnation;
  if (sender.peer == 0) sender.peer = qp_.incarnation;
  nak_sent_ = false;
  expected_ = request.end_psn() & kPsnMask;
  if (!TakesReceive(request.opcode)) {
    ++msn_;
    return;
  }
  TakeReceive();
  received_ = request.length;
  FinishMessage({.operation = request.opcode,
                 .solicited = (request.flags & IBV_SEND_SOLICITED) != 0,
                 .immediate = request.immediate},
                sender.number);
}

void Responder::FinishMessage(const Headers& last, uint32_t source_qpn) {
  message_ = Message::kNone;
  ++msn_;
  if (!TakesReceive(last.operation)) return;
  ibv_wc wc = ReceiveCompletion(last, received_, source_qpn);
  if (qp_.profile().grh_flag_when_connected) wc.wc_flags |= IBV_WC_GRH;
  Complete(wc, last.solicited);
}

void Responder::Complete(const ibv_wc& wc, bool solicited) {
  has_claim_ = false;
  Completion& completion = qp_.recv_cq->Draft(qp_);
  completion.wc = wc;
  completion.wc.wr_id = claim_.wr_id;
  completion.wc.qp_num = qp_.number;
  completion.solicited = solicited;
  if (!cqe_data_.empty()) {
    if (wc.status == IBV_WC_SUCCESS) completion.data = cqe_data_;
    cqe_data_.Clear();
  }
  qp_.recv_cq->Submit(completion);
}

bool Responder::FlushOne() {
  if (!has_claim_) {
    // An SRQ keeps its receives for its other QPs.
    if (qp_.own_receives.requests.empty()) return false;
    TakeReceive();
  }
  Complete({.status = IBV_WC_WR_FLUSH_ERR,
            .opcode = IBV_WC_RECV,
            .vendor_err = qp_.VendorError(IBV_WC_WR_FLUSH_ERR)},
           false);
  return true;
}

void Responder::Halt() {
  reply_timer_.Cancel();
  replies_.Clear();
  served_.Clear();
  message_ = Message::kNone;
}

void Responder::Reset() {
  Halt();
  expected_ = msn_ = 0;
  nak_sent_ = heard_from_peer_ = has_claim_ = false;
}

}  // namespace faultline::sim::nic
