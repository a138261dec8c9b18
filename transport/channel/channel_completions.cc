// How a channel checks a completion before it believes it.
//
// One for work that has already completed is a duplicate, and is ignored. If
// it stood in for another, that one is missed at the next completion, or as a
// stall. Any other wrong field fails the connection.
#include <arpa/inet.h>

#include <algorithm>
#include <cstddef>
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

// The field of a successful completion that does not fit the message in its
// buffer. Null if there is none.
[[gnu::always_inline]] inline const char* WrongField(const ibv_wc& completion,
                                                     const char* buffer,
                                                     size_t buffer_bytes) {
  if (completion.opcode != IBV_WC_RECV) return "opcode";
  if ((completion.wc_flags & kCheckedFlags) != 0) return "wc_flags";
  if (completion.byte_len < sizeof(Header) ||
      completion.byte_len > buffer_bytes ||
      completion.byte_len !=
          FieldAt<uint32_t>(buffer, offsetof(Header, length))) {
    return "byte_len";
  }
  return nullptr;
}

// The first eight bytes of a header.
constexpr uint64_t FirstWord(uint32_t epoch, uint16_t sequence, WireKind kind) {
  return epoch | uint64_t{sequence} << 8 * offsetof(Header, sequence) |
         uint64_t{static_cast<uint8_t>(kind)} << 8 * offsetof(Header, kind);
}

// How many of `completions`, from the first on, are the next eager messages of
// `lane`, with nothing wrong. Out of line, so that it has every register.
[[gnu::noinline]] uint32_t CountEager(const Lane& lane, uint32_t epoch,
                                      absl::Span<const ibv_wc> completions) {
  const size_t buffer_bytes = lane.shape.buffer_bytes;
  const char* buffer = lane.receives.oldest_buffer();
  const uint64_t first_id = lane.receives.oldest_id();
  uint64_t id = first_id;
  uint64_t word = FirstWord(epoch, lane.arrived, WireKind::kEager);
  for (const ibv_wc& completion : completions) {
    // In this order: the NIC may be writing a buffer that has not completed.
    if (completion.wr_id != id || completion.status != IBV_WC_SUCCESS ||
        completion.qp_num != lane.qp_number ||
        WrongField(completion, buffer, buffer_bytes) != nullptr ||
        FieldAt<uint64_t>(buffer, 0) != word) [[unlikely]] {
      break;
    }
    ++id;
    word += FirstWord(0, 1, {});
    buffer += buffer_bytes;
  }
  return static_cast<uint32_t>(id - first_id);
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

size_t Channel::OnReceiveCompletions(Lane& lane,
                                     absl::Span<const ibv_wc> completions) {
  if (lane_of_[kMessages] == &lane && running()) {
    if (const size_t count = TakeEagerRun(lane, completions)) return count;
  }
  OnReceiveCompletion(lane, completions.front());
  return 1;
}

// Takes the leading completions that are faultless eager messages, and does
// their accounts once. It must take none that OnReceiveCompletion would refuse;
// whatever ends the run goes there, to be taken or diagnosed.
inline size_t Channel::TakeEagerRun(Lane& lane,
                                    absl::Span<const ibv_wc> completions) {
  ReceiveQueue& receives = lane.receives;
  // The lane counts messages as its queue counts receives, so no sequence wraps
  // within a row.
  const size_t most = std::min<size_t>(
      completions.size(),
      std::min<uint32_t>(receives.in_a_row(), flows_[kMessages].allowed));
  const uint32_t count = CountEager(lane, epoch_, {completions.data(), most});
  if (count == 0) return 0;
  const char* first = receives.oldest_buffer();
  receives.Free(count);
  flows_[kMessages].allowed -= count;
  lane.arrived += count;
  activity_ += count;
  core_.inbox->OnEager(*this, first, lane.shape.buffer_bytes, count);
  if (winding_down_) Wake();
  return count;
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
  if (id.bits() != receives.oldest_id()) [[unlikely]] {
    return BadCompletion(lane, completion, "wr_id");
  }
  const char* buffer = receives.oldest_buffer();
  receives.Free(1);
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
    queues_->srq(lane.shape.index)->NoteStray(buffer);
    return counters().bad_completions.Add();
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
  if (const char* field = WrongField(completion, buffer,
                                     lane.shape.buffer_bytes)) [[unlikely]] {
    return BadCompletion(lane, completion, field);
  }
  auto header = FieldAt<Header>(buffer, 0);
  // They were equal. A NIC that has lied may still be writing an SRQ's buffer.
  header.length = completion.byte_len;
  if (header.epoch != epoch_ ||
      header.sequence != static_cast<uint16_t>(lane.arrived)) [[unlikely]] {
    return BadCompletion(lane, completion, "epoch or sequence");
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
  if (header.kind == WireKind::kEager) {
    core_.inbox->OnEager(*this, buffer, completion.byte_len, 1);
  } else if (flow == kMessages) {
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
