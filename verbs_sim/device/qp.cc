#include "verbs_sim/device/qp.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/device/arena.h"
#include "verbs_sim/device/network.h"

namespace faultline::sim::nic {

void Qp::Release() {
  Reset(profile().wcs_at_destroy == Profile::WcsAtDestroy::kRemove);
  state = IBV_QPS_RESET;
  device.qps.Remove(number, profile().reuse_qp_numbers);
  if (groups_joined != 0) network.wire().LeaveAll(*this);
}

// Whichever QP has the number and the address that this one sends to.
Qp* Qp::Addressee() const {
  const Port* port = attr.path.destination;
  return port == nullptr ? nullptr : port->device->qps.Find(attr.dest_qpn);
}

Qp* Qp::Peer() const {
  Qp* other = Addressee();
  const bool mutual = other != nullptr && other->type == type &&
                      other->receiving() && other->attr.dest_qpn == number &&
                      other->attr.path.destination == attr.path.source &&
                      other->attr.path.source == attr.path.destination &&
                      other->attr.path.gid_type == attr.path.gid_type;
  return mutual ? other : nullptr;
}

Qp* Qp::FindReachablePeer() const {
  Qp* other = Peer();
  return other != nullptr && PkeysMatch(pkey(), other->pkey()) &&
                 Wire::Carries(attr.path) && Wire::Carries(other->attr.path)
             ? other
             : nullptr;
}

void Qp::PrefetchPeer() const {
  const Qp* other =
      reachable_epoch == network.epoch() ? reachable : Addressee();
  if (other == nullptr) return;
  Prefetch<4>(&other->kind);  // As far as the rights in `attr`.
  Prefetch<2>(&other->responder);
}

QpSite Qp::Site(const Port* far_end) const {
  if (far_end == nullptr) far_end = attr.path.destination;
  QpSite site = {.host = process.node.name,
                 .process = process.name,
                 .device = device.name,
                 .port = attr.port == nullptr ? 0 : attr.port->number,
                 .qp = ordinal,
                 .state = state};
  if (far_end != nullptr) site.peer = far_end->node->name;
  return site;
}

void Qp::MoveTo(ibv_qp_state next, absl::string_view reason) {
  const ibv_qp_state previous = std::exchange(state, next);
  if (core.tracing() && previous != next) {
    std::vector<TraceField> fields = {{"qp", name},
                                      {"from", kQpStateNames.Find(previous)},
                                      {"to", kQpStateNames.Find(next)}};
    if (!reason.empty()) fields.push_back({"reason", reason});
    Trace(process, "qp_state", std::move(fields));
  }
  if (!reason.empty()) Explain(reason);
  network.NoteChange();
  switch (next) {
    case IBV_QPS_RESET:
      return Reset(profile().wcs_at_reset == Profile::WcsAtReset::kRemove);
    case IBV_QPS_RTR:
      return PairWithPeer();
    case IBV_QPS_RTS:
      if (previous == IBV_QPS_SQE) FlushEverything();
      if (profile().rts_resumes_sends) requester.RingDoorbell();
      return;
    case IBV_QPS_SQD:
      return CheckDrained();
    case IBV_QPS_ERR:
      owes_last_wqe_event_ |= previous != IBV_QPS_ERR && srq != nullptr;
      responder.Halt();
      [[fallthrough]];
    case IBV_QPS_SQE:
      requester.Halt();
      return StartFlush();
    default:
      return;
  }
}

void Qp::Reset(bool remove_completions) {
  network.NoteChange();
  requester.Reset();
  responder.Reset();
  own_receives.requests.Clear();
  flush_timer_.Cancel();
  if (completions_queued != 0) {
    send_cq->Disown(*this, remove_completions);
    recv_cq->Disown(*this, remove_completions);
    completions_queued = 0;
  }
  attr = {};
  incarnation = network.NextStamp();
  connected = peer = 0;
  owes_drained_event = owes_last_wqe_event_ = stale_reported_ = false;
}

// A peer that connected before this incarnation began may have meant an earlier
// one. Then the first accepted packet settles it.
void Qp::PairWithPeer() {
  connected = network.NextStamp();
  Qp* other = Peer();
  if (other == nullptr || other->connected < incarnation || other->peer != 0) {
    return;
  }
  peer = other->incarnation;
  other->peer = incarnation;
}

void Qp::NoteAccepted(const Packet& packet) {
  if (packet.meant_for == 0 || packet.meant_for == incarnation) {
    if (peer == 0 && type != IBV_QPT_UD) peer = packet.sender;
    return;
  }
  if (std::exchange(stale_reported_, true)) return;
  const bool request = packet.role == PacketRole::kRequest;
  Report(FindingKind::kStalePacket,
         absl::StrCat(Introduce(), ", accepted ",
                      request ? "a " : "the answer to a ",
                      kWrOpcodeNames.Name(packet.operation), " with PSN ",
                      packet.psn, " that ", packet.path.source->node->name,
                      " sent to an earlier QP with the number ", number));
}

void Qp::StartFlush() {
  if (profile().flush == Profile::Flush::kNever || flush_timer_.pending()) {
    return;
  }
  const Nanos delay = network.Jitter(device);
  if (delay == 0) return Flush();
  core.scheduler().Set(flush_timer_, core.now() + delay);
}

bool Qp::FlushOne() {
  // The order between the two queues is not promised.
  const bool receives_too = state == IBV_QPS_ERR;
  if (receives_too && core.choices().Choose(2) == 1 && responder.FlushOne()) {
    return true;
  }
  return requester.FlushOne() || (receives_too && responder.FlushOne());
}

void Qp::FlushEverything() {
  flush_timer_.Cancel();
  while (FlushOne()) {
  }
}

[[gnu::hot, gnu::flatten]] void Qp::Flush() {
  if (!running()) return;
  const bool in_chunks = profile().flush == Profile::Flush::kChunks;
  for (uint64_t flushed = 1; FlushOne(); ++flushed) {
    if (in_chunks && flushed == profile().flush_chunk) {
      return core.scheduler().Set(
          flush_timer_,
          core.now() + static_cast<Nanos>(profile().flush_interval));
    }
  }
  if (std::exchange(owes_last_wqe_event_, false) && profile().last_wqe_event) {
    context->Raise(IBV_EVENT_QP_LAST_WQE_REACHED, *this);
  }
}

void Qp::CheckDrained() {
  if (state == IBV_QPS_SQD && !requester.mid_request() &&
      std::exchange(owes_drained_event, false)) {
    context->Raise(IBV_EVENT_SQ_DRAINED, *this);
  }
}

void Qp::Explain(absl::string_view reason) const {
  process.node.last_refusal = absl::StrCat(name, ": ", reason);
}

// Firmware chooses these; they are values that public logs pair with a status.
uint32_t Qp::VendorError(ibv_wc_status status) const {
  if (!profile().vendor_errors) return 0;
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return 0xf9;
    case IBV_WC_RETRY_EXC_ERR:
      return 0x81;
    case IBV_WC_LOC_QP_OP_ERR:
      return 0x70;
    case IBV_WC_LOC_PROT_ERR:
      return 0x51;
    case IBV_WC_REM_ACCESS_ERR:
      return 0x88;
    case IBV_WC_REM_OP_ERR:
      return 0x89;
    case IBV_WC_REM_INV_REQ_ERR:
      return 0x8a;
    default:
      return 0;
  }
}

}  // namespace faultline::sim::nic
