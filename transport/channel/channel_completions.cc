// How a channel checks a completion before it believes it.
//
// One for work that has already completed is a duplicate, and is ignored. If
// it stood in for another, that one is missed at the next completion, or as a
// stall. Any other wrong field fails the connection.
#include <arpa/inet.h>

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "transport/channel/channel.h"
#include "transport/channel/core.h"
#include "transport/verbs/names.h"
#include "transport/verbs/opcodes.h"

namespace faultline::internal {
namespace {

// Soft-RoCE sets IBV_WC_GRH on RC, and the flags of sends are not reliable.
constexpr unsigned kCheckedFlags = IBV_WC_WITH_IMM | IBV_WC_WITH_INV;

struct ErrorMeaning {
  absl::StatusCode code = absl::StatusCode::kInternal;
  FaultSide side = FaultSide::kLocal;
  // The responder turned the request down.
  bool refused = false;
};

ErrorMeaning MeaningOf(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return {absl::StatusCode::kAborted, FaultSide::kPeer};
    case IBV_WC_REM_ACCESS_ERR:
      return {absl::StatusCode::kPermissionDenied, FaultSide::kPeer, true};
    case IBV_WC_REM_INV_REQ_ERR:
      return {absl::StatusCode::kInternal, FaultSide::kPeer, true};
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return {absl::StatusCode::kUnavailable, FaultSide::kPeer};
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_BAD_RESP_ERR:
      return {absl::StatusCode::kInternal, FaultSide::kPeer};
    default:
      return {};
  }
}

Flow FlowOf(WireKind kind) {
  if (kind < WireKind::kNotification) return kMessages;
  if (kind == WireKind::kNotification) return kOneSided;
  return kind == WireKind::kSignal ? kSignals : kControl;
}

}  // namespace

void Channel::OnSendCompletion(Lane& lane, const ibv_wc& completion) {
  const WorkId id(completion.wr_id);
  SendQueue& sends = lane.sends;
  if (!sends.IsOutstanding(id)) [[unlikely]] {
    return counters().bad_completions.Add();
  }
  if (completion.status != IBV_WC_SUCCESS || !running()) [[unlikely]] {
    // What it would have confirmed stays unconfirmed.
    if (sends.has_unconfirmed_injection()) injection_lost_ = true;
    sends.NoteFlushed(id);
    return OnError(lane, completion);
  }
  const Operation* signalled = sends.NextSignalled();
  if (signalled == nullptr || signalled->wr_id != id.bits()) [[unlikely]] {
    return BadCompletion(lane, completion, "wr_id");
  }
  if (completion.qp_num != lane.qp_number) [[unlikely]] {
    return BadCompletion(lane, completion, "qp_num");
  }
  if (completion.opcode != CompletionOpcode(signalled->opcode)) [[unlikely]] {
    return BadCompletion(lane, completion, "opcode");
  }
  ++activity_;
  sends.FreeSlots(id);
  for (bool last = false; !last;) {
    Operation* operation = sends.TakePosted();
    last = operation == signalled;
    if (operation->block.data == nullptr &&
        operation->stage == Operation::Stage::kOther) [[likely]] {
      core_.operations.Succeed(operation);
    } else {
      Finish(operation);
    }
  }
  if (sends.has_queued() || !controls_.empty() || winding_down_) Wake();
}

void Channel::Finish(Operation* operation) {
  if (operation->block.data != nullptr) {
    const Block block = std::exchange(operation->block, {});
    if (operation->reads_into_block) {
      std::memcpy(operation->data, block.data, operation->size);
    }
    queues_->send_buffers().Give(block);
  }
  if (operation->stage != Operation::Stage::kWriting) {
    return core_.operations.Succeed(operation);
  }
  operation->stage = Operation::Stage::kOther;
  operation->zero_copy = false;
  QueueControl(operation, WireKind::kWritten, 0, {});
}

// The peer can send before its last handshake message is here.
bool Channel::EnsureStarted() {
  if (state_ != State::kStarting) return false;
  core_.manager_has_news = true;
  return link_.Established() && running();
}

void Channel::OnReceiveCompletion(Lane& lane, const ibv_wc& completion) {
  const WorkId id(completion.wr_id);
  ReceiveQueue& receives = lane.receives;
  if (!receives.IsOutstanding(id)) [[unlikely]] {
    return counters().bad_completions.Add();
  }
  if (completion.status != IBV_WC_SUCCESS || (!running() && !EnsureStarted()))
      [[unlikely]] {
    receives.NoteFlushed(id);
    return OnError(lane, completion);
  }
  if (!receives.IsNext(id)) [[unlikely]] {
    return BadCompletion(lane, completion, "wr_id");
  }
  const char* buffer = receives.Take();
  if (completion.qp_num != lane.qp_number) [[unlikely]] {
    return BadCompletion(lane, completion, "qp_num");
  }
  if (buffer != nullptr) return OnMessage(lane, completion, buffer);
  if ((completion.wc_flags & kCheckedFlags) != IBV_WC_WITH_IMM) {
    return BadCompletion(lane, completion, "wc_flags");
  }
  ++activity_;
  if (winding_down_) Wake();
  if (lane.shape.receives == LaneOptions::Receives::kCaller) {
    return OnPayload(lane, completion);
  }
  OnImmediate(lane, completion);
}

void Channel::OnSharedCompletion(Lane& lane, const ibv_wc& completion,
                                 const char* buffer) {
  if (completion.status != IBV_WC_SUCCESS) {
    // The flush may be that of an earlier QP with this number. If it is this
    // one's, its sends or its keepalive will say so.
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
      return counters().flushed_completions.Add();
    }
    return OnError(lane, completion);
  }
  if (!running() && !EnsureStarted()) return;
  if (completion.opcode == IBV_WC_RECV &&
      completion.byte_len >= sizeof(Header) &&
      std::memcmp(buffer, &epoch_, sizeof epoch_) != 0) {
    return counters().bad_completions.Add();  // For an earlier connection.
  }
  OnMessage(lane, completion, buffer);
}

// Whether the peer had a credit for a message, on the lane that it used.
inline bool Channel::Admits(const Lane& lane, Flow flow) {
  if (lane_of_[flow] != &lane || flows_[flow].allowed == 0) [[unlikely]] {
    Reject("a message without a credit, or on the wrong lane");
    return false;
  }
  --flows_[flow].allowed;
  return true;
}

void Channel::OnImmediate(Lane& lane, const ibv_wc& completion) {
  const bool is_signal = completion.opcode == IBV_WC_RECV;
  const Flow flow = is_signal ? kSignals : kOneSided;
  if (lane_of_[flow] != &lane ||
      (!is_signal && completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM)) {
    return BadCompletion(lane, completion, "opcode");
  }
  if (is_signal && completion.byte_len != 0) {
    return BadCompletion(lane, completion, "byte_len");
  }
  ++lane.arrived;
  if (!Admits(lane, flow)) return;
  core_.inbox->OnCookie(*this, flow, ntohl(completion.imm_data));
}

void Channel::OnMessage(Lane& lane, const ibv_wc& completion,
                        const char* buffer) {
  if (completion.opcode != IBV_WC_RECV) [[unlikely]] {
    return BadCompletion(lane, completion, "opcode");
  }
  if ((completion.wc_flags & kCheckedFlags) != 0) [[unlikely]] {
    return BadCompletion(lane, completion, "wc_flags");
  }
  Header header;
  if (completion.byte_len < sizeof header ||
      completion.byte_len > static_cast<uint32_t>(lane.shape.buffer_bytes))
      [[unlikely]] {
    return BadCompletion(lane, completion, "byte_len");
  }
  std::memcpy(&header, buffer, sizeof header);
  if (header.length != completion.byte_len || header.epoch != epoch_ ||
      header.sequence != static_cast<uint16_t>(lane.arrived)) [[unlikely]] {
    return BadCompletion(lane, completion, "length, epoch or sequence");
  }
  if (header.kind < WireKind::kEager || header.kind > WireKind::kGoodbye)
      [[unlikely]] {
    return Reject("a message of an unknown kind");
  }
  ++activity_;
  ++lane.arrived;
  const Flow flow = FlowOf(header.kind);
  if (!Admits(lane, flow)) return;
  const char* body = buffer + sizeof header;
  if (flow == kMessages) [[likely]] {
    core_.inbox->OnMessage(*this, header,
                           {body, header.length - sizeof header});
  } else if (flow == kControl) {
    OnControl(header, body);
  } else {
    core_.inbox->OnCookie(*this, flow, static_cast<uint32_t>(header.tag));
  }
  if (winding_down_) Wake();
}

// Also takes the successes that come after a failure. Of an error, only wr_id,
// status, qp_num and vendor_err are defined.
void Channel::OnError(Lane& lane, const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed) counters().flushed_completions.Add();
  flushed_lately_ = true;
  if (state_ == State::kFailed || state_ == State::kStopped) {
    return CheckDrained();
  }
  if (completion.status == IBV_WC_SUCCESS) {
    if (state_ == State::kStarting) Reject("a message before the handshake");
    return;
  }
  // A peer that has both goodbyes may go before it has acknowledged ours.
  if (goodbye_queued_ && peer_finished_ && controls_.empty()) {
    state_ = State::kFailed;
    return FinishClose();
  }
  if (flushed && state_ == State::kFlushing) return;

  const ErrorMeaning meaning = MeaningOf(completion.status);
  const bool sending = WorkId(completion.wr_id).queue() == WorkId::kSend;
  absl::Status cause(
      meaning.code,
      absl::StrFormat(
          "a completion failed with IBV_WC_%s (vendor_err 0x%x) on the %s "
          "queue of the lane %s (QP %u of %s)%s",
          kWcStatusNames.Name(completion.status), completion.vendor_err,
          sending ? "send" : "receive", lane.shape.Name(), lane.qp_number,
          link_.device().name(),
          flushed ? ": the QP went to the error state" : ""));
  if (!flushed) {
    if (meaning.refused) refused_id_ = completion.wr_id;
    return Fail(std::move(cause), meaning.side);
  }
  // The queues of a QP complete in no fixed order, so the error behind this
  // flush may be further down the CQ.
  state_ = State::kFlushing;
  flush_cause_ = std::move(cause);
  if (peer_->sending == this) peer_->sending = nullptr;
  Wake();
}

void Channel::BadCompletion(const Lane& lane, const ibv_wc& completion,
                            absl::string_view field) {
  counters().bad_completions.Add();
  Fail(absl::DataLossError(absl::StrFormat(
           "a completion on the lane %s (QP %u of %s) has the wrong %s: "
           "opcode %s, byte_len %u, wc_flags 0x%x, qp_num %u",
           lane.shape.Name(), lane.qp_number, link_.device().name(), field,
           kWcOpcodeNames.Name(completion.opcode), completion.byte_len,
           completion.wc_flags, completion.qp_num)),
       FaultSide::kLocal);
}

}  // namespace faultline::internal
