#include "verbs_sim/device/requester.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "transport/verbs/opcodes.h"
#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/device/whole_message.h"
#include "verbs_sim/device/windows.h"

namespace faultline::sim::nic {
namespace {

// The NAK that gives a requester this status, if any does.
std::optional<Syndrome> NakBehind(ibv_wc_status status) {
  if (status == IBV_WC_REM_INV_REQ_ERR) return kNakInvalidRequest;
  if (status == IBV_WC_REM_ACCESS_ERR) return kNakAccess;
  if (status == IBV_WC_REM_OP_ERR) return kNakOperation;
  return std::nullopt;
}

}  // namespace

void MarkFailed(SendRequest& request, ibv_wc_status status,
                std::string reason) {
  request.status = status;
  request.extras().failure = std::move(reason);
}

void Requester::SetPsn(uint32_t psn) {
  unacknowledged_ = next_ = sent_ = assigned_ = psn & kPsnMask;
}

void Requester::RefillRetries() {
  retries_left_ = qp_.attr.retry_cnt;
  rnr_retries_left_ = qp_.attr.rnr_retry;
}

void Requester::Halt() {
  run_timer_.Cancel();
  retry_timer_.Cancel();
  waiting_ = Waiting::kNo;
  went_back_ = false;
  unacknowledged_ = next_ = sent_ = assigned_;
}

void Requester::Reset() {
  Halt();
  SetPsn(0);
  queue_.Clear();
  finished_ = freed_ = 0;
  cursor_ = lost_ = 0;
  reads_outstanding_ = 0;
}

void Requester::BorrowSlots() {
  std::vector<Ring<SendRequest>>& spares = qp_.network.spare_send_slots;
  if (spares.empty()) return;
  queue_.Swap(spares.back());
  spares.pop_back();
}

void Requester::RingDoorbell() {
  if (cursor_ >= queue_.size() || run_timer_.pending()) return;
  qp_.PrefetchPeer();
  RunAt(queue_[cursor_].due);
}

void Requester::RunAt(Nanos time) {
  qp_.core.scheduler().Set(run_timer_, time);
}

// All of a whole message's path is inlined here, apart from what is marked
// noinline. Without `hot`, GCC takes what lies behind so many checks for cold.
[[gnu::hot, gnu::flatten]] void Requester::Run() {
  if (!qp_.running()) return;
  int packets = 0;
  while (cursor_ < queue_.size() && waiting_ == Waiting::kNo &&
         (qp_.state == IBV_QPS_RTS || qp_.state == IBV_QPS_SQD)) {
    SendRequest& request = queue_[cursor_];
    if (request.stage != Stage::kStarted && !MayStart(request)) return;
    if (request.status != IBV_WC_SUCCESS) {
      if (cursor_ == 0) FailAsMarked();
      return;
    }
    if (StaysLocal(request.opcode)) {
      ExecuteLocally(qp_, request);
      if (request.status == IBV_WC_SUCCESS) Finish(IBV_WC_SUCCESS);
      continue;
    }
    if (request.stage != Stage::kStarted && StartWhole(request)) continue;
    if (packets++ == kBurstPackets) return RunAt(last_departure_);
    if (request.stage != Stage::kStarted) AssignPsns(request);
    SendPacket(request);
  }
}

// When this says no, a timer or an acknowledgement will call Run again.
bool Requester::MayStart(SendRequest& request) {
  if (qp_.state != IBV_QPS_RTS) return false;
  if (request.due > qp_.core.now()) {
    RunAt(request.due);
    return false;
  }
  if ((request.flags & IBV_SEND_FENCE) != 0 && reads_outstanding_ != 0) {
    return false;
  }
  if (StaysLocal(request.opcode) && cursor_ != 0) return false;
  if (FetchesData(request.opcode) && request.status == IBV_WC_SUCCESS) {
    const bool at_least_one =
        qp_.profile().read_depth_zero == Profile::ReadDepthZero::kOne;
    if (reads_outstanding_ >=
        std::max<int>(qp_.attr.max_rd_atomic, at_least_one ? 1 : 0)) {
      if (cursor_ == 0) qp_.Explain("a read waits, since max_rd_atomic is 0");
      return false;
    }
  }
  if (cursor_ != 0 &&
      assigned_ - unacknowledged_ + PacketsFor(request.length, qp_.attr.mtu) >
          kPsnWindow) {
    return false;
  }
  if (request.stage == Stage::kPosted) {
    request.stage = Stage::kCleared;
    if (qp_.network.WantsWork()) OfferToFaults(request);
  }
  return true;
}

void Requester::OfferToFaults(SendRequest& request) {
  const Port* far_end =
      qp_.type == IBV_QPT_UD ? request.extras().path.destination : nullptr;
  const std::optional<WorkFault> fault = qp_.network.faults().OnExecute(
      {.at = qp_.Site(far_end),
       .cq = qp_.send_cq->ordinal,
       .is_send = true,
       .opcode = CompletionOpcode(request.opcode),
       .signaled = (request.flags & IBV_SEND_SIGNALED) != 0});
  if (fault.has_value() && fault->status != IBV_WC_SUCCESS) {
    MarkFailed(request, fault->status, "a fault was injected");
    request.vendor_err = fault->vendor_err;
    request.injected = true;
  }
}

void Requester::AssignPsns(SendRequest& request) {
  request.stage = Stage::kStarted;
  request.first_psn = assigned_;
  request.packets =
      qp_.type == IBV_QPT_UD ? 1 : PacketsFor(request.length, qp_.attr.mtu);
  assigned_ += request.packets;
  if (FetchesData(request.opcode)) request.reads_ahead = reads_outstanding_++;
}

// False if the request must go packet by packet. Otherwise it has gone, or its
// `due` has moved on.
bool Requester::StartWhole(SendRequest& request) {
  if (!MayTravelWhole(qp_) || reads_outstanding_ != 0) return false;
  const Nanos now = qp_.core.now();
  if (cursor_ != 0 && last_arrival_ > now) {
    request.due = last_arrival_;  // It must not overtake those packets.
    return true;
  }
  WholeMessage message(qp_, request);
  if (!message.IsCertain(assigned_)) return false;
  if (!std::exchange(request.has_port_time, true)) {
    request.due = message.BookPort();
    if (request.due > now) return true;
  }
  AssignPsns(request);
  next_ = sent_ = assigned_;
  ++cursor_;
  message.Deliver();
  // The seed may let the acknowledgement trail what the peer does next.
  if (!FetchesData(request.opcode) && qp_.core.choices().Choose(4) == 1) {
    message.peer().responder.AcknowledgeWhole(request.opcode, qp_);
    if (!retry_timer_.pending()) RestartAckTimer();
  } else {
    message.TraceAnswer();
    Advance(assigned_);
  }
  return true;
}

void Requester::Describe(const SendRequest& request, Packet& packet) const {
  const uint64_t index = next_ - request.first_psn;
  const uint64_t offset = index * qp_.attr.mtu;
  const bool fetches = FetchesData(request.opcode);
  packet.operation = request.opcode;
  packet.psn = next_ & kPsnMask;
  packet.first = fetches || index == 0;
  packet.last = fetches || index + 1 == request.packets;
  packet.wants_ack = packet.last || (index + 1) % kBurstPackets == 0;
  packet.solicited = (request.flags & IBV_SEND_SOLICITED) != 0;
  packet.immediate = request.immediate;
  packet.key = request.key;
  // A read that is asked for again leaves out what has arrived.
  packet.address = request.remote_address + offset;
  packet.length = static_cast<uint32_t>(request.length - offset);
  packet.compare_add = request.compare_add;
  packet.swap = request.swap;
  packet.reads_ahead = request.reads_ahead;
  if (qp_.type == IBV_QPT_UD) {
    packet.path = request.rare->path;
    packet.dest_qpn = request.rare->remote_qpn;
  }
  packet.payload.resize(fetches ? 0 : std::min(packet.length, qp_.attr.mtu));
}

void Requester::SendPacket(SendRequest& request) {
  Wire& wire = qp_.network.wire();
  Packet& packet = wire.Draft(qp_);
  Describe(request, packet);
  const uint64_t offset = request.length - packet.length;
  if (request.is_inline()) {
    std::copy_n(request.inline_data.data() + offset, packet.payload.size(),
                packet.payload.data());
  } else if (const Denial denial =
                 Gather(*qp_.pd, request.sges, offset, packet.payload.data(),
                        packet.payload.size(), {qp_, &request.posted});
             denial != Denial::kNone) {
    return MarkFailed(request, LocalStatus(qp_.profile(), denial),
                      Explain(denial, "its lkey"));
  }
  if (packet.first || packet.last) CheckBufferUnchanged(qp_, request);

  if (next_ < sent_) ++qp_.network.counters().retransmissions;
  next_ = packet.last ? request.end_psn() : next_ + 1;
  sent_ = std::max(sent_, next_);
  if (packet.last) ++cursor_;
  // An oversized datagram gets this far only where the profile drops them.
  if (qp_.type != IBV_QPT_UD || packet.payload.size() == request.length) {
    last_departure_ = wire.Send(qp_, last_arrival_);
  }
  if (qp_.type != IBV_QPT_RC) {
    Advance(next_);
  } else if (!retry_timer_.pending()) {
    RestartAckTimer();
  }
}

void Requester::Finish(ibv_wc_status status, uint32_t vendor_err) {
  const SendRequest& request = queue_.front();
  ++finished_;
  if (qp_.profile().send_slots == Profile::SendSlots::kFinished) {
    FreeSlots(finished_);
  }
  if (request.stage == Stage::kStarted && FetchesData(request.opcode)) {
    --reads_outstanding_;
  }
  if (status != IBV_WC_SUCCESS || (request.flags & IBV_SEND_SIGNALED) != 0) {
    Completion& completion = qp_.send_cq->Draft(qp_);
    completion.sends_finished = finished_;
    ibv_wc& wc = completion.wc;
    wc.wr_id = request.wr_id;
    wc.status = status;
    wc.opcode = CompletionOpcode(request.opcode);
    wc.vendor_err = vendor_err;
    wc.byte_len = static_cast<uint32_t>(request.length);
    wc.qp_num = qp_.number;
    if (qp_.profile().imm_flag_on_sends && HasImmediate(request.opcode)) {
      wc.wc_flags = IBV_WC_WITH_IMM;
    }
    if (request.response_in_cqe && status == IBV_WC_SUCCESS) {
      completion.data = request.rare->response;
    }
    qp_.send_cq->Submit(completion);
  }
  queue_.PopFront();
  if (cursor_ != 0) --cursor_;
  if (queue_.empty()) qp_.network.spare_send_slots.push_back(std::move(queue_));
}

bool Requester::FlushOne() {
  if (queue_.empty()) return false;
  Finish(IBV_WC_WR_FLUSH_ERR, qp_.VendorError(IBV_WC_WR_FLUSH_ERR));
  return true;
}

void Requester::Fail(ibv_wc_status status, const std::string& reason) {
  const SendRequest& request = queue_.front();
  const std::string story =
      absl::StrCat("a ", kWrOpcodeNames.Name(request.opcode), " failed with ",
                   kWcStatusNames.Name(status), ": ", reason);
  if (status == IBV_WC_RETRY_EXC_ERR && qp_.profile().retry_fatal_event) {
    qp_.context->Raise(IBV_EVENT_QP_FATAL, qp_);
  }
  Finish(status, request.vendor_err != 0 ? request.vendor_err
                                         : qp_.VendorError(status));
  const bool sends_only =
      qp_.type != IBV_QPT_RC && qp_.profile().send_error_state;
  qp_.MoveTo(sends_only ? IBV_QPS_SQE : IBV_QPS_ERR, story);
}

void Requester::FailAsMarked() {
  SendRequest& request = queue_.front();
  const std::optional<Syndrome> nak = NakBehind(request.status);
  Qp* peer = request.injected && qp_.type == IBV_QPT_RC ? qp_.Peer() : nullptr;
  Fail(request.status, request.extras().failure);
  if (nak.has_value() && peer != nullptr && peer != &qp_) {
    peer->responder.FailWith(*nak, "a fault was injected at its peer");
  }
}

}  // namespace faultline::sim::nic
