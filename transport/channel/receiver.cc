#include "transport/channel/receiver.h"

#include <arpa/inet.h>

#include <algorithm>
#include <map>
#include <utility>

#include "transport/channel/channel.h"
#include "transport/channel/core.h"

namespace faultline::internal {
namespace {

// Soft-RoCE sets IBV_WC_GRH on RC, and the flags of sends are not reliable.
constexpr unsigned kCheckedFlags = IBV_WC_WITH_IMM | IBV_WC_WITH_INV;
// No path MTU is less, so such a message lands whole or not at all.
constexpr uint32_t kOnePacketBytes = 256;

Flow FlowOf(WireKind kind) {
  if (kind < WireKind::kNotification) return kMessages;
  if (kind == WireKind::kNotification) return kOneSided;
  return kind == WireKind::kSignal ? kSignals : kControl;
}

// The field of a successful completion that does not fit the message in its
// buffer. Null if there is none.
[[gnu::always_inline]] inline const char* WrongField(const ibv_wc& completion,
                                                     const char* buffer,
                                                     uint32_t least_bytes,
                                                     size_t buffer_bytes) {
  if (completion.opcode != IBV_WC_RECV) return "opcode";
  if ((completion.wc_flags & kCheckedFlags) != 0) return "wc_flags";
  if (completion.byte_len < least_bytes || completion.byte_len > buffer_bytes ||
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
// `lane`, with nothing wrong.
[[gnu::always_inline]] inline uint32_t CountEager(
    const Lane& lane, const Terms& terms,
    absl::Span<const ibv_wc> completions) {
  const uint32_t least_bytes = sizeof(Header) + terms.trailer_bytes;
  const size_t buffer_bytes = lane.shape.buffer_bytes;
  const char* buffer = lane.receives.oldest_buffer();
  const uint64_t first_id = lane.receives.oldest_id();
  uint64_t id = first_id;
  uint64_t word =
      FirstWord(terms.receive_epoch, lane.arrived, WireKind::kEager);
  for (const ibv_wc& completion : completions) {
    // In this order: the NIC may be writing a buffer that has not completed.
    if (completion.wr_id != id || completion.status != IBV_WC_SUCCESS ||
        completion.qp_num != lane.qp_number ||
        WrongField(completion, buffer, least_bytes, buffer_bytes) != nullptr ||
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

// The peer can send before its last handshake message is here, and that message
// may never come. A connection that has failed starts only for the user's sake.
bool Receiver::StartLate(Flow flow) {
  if (flow == kControl && !shared_.may_post()) return true;
  shared_.core.Notify(shared_.link).Established();
  if (state_ == State::kOpen) return true;
  shared_.channel.Reject("a message before the handshake");
  return false;
}

size_t Receiver::OnCompletions(Lane& lane,
                               absl::Span<const ibv_wc> completions) {
  if (shared_.lane_of[kMessages] == &lane && state_ == State::kOpen &&
      lane.trusts_receives && !shared_.watches_completions) {
    if (const size_t count = TakeEagerRun(lane, completions)) return count;
  }
  OnCompletion(lane, completions.front());
  return 1;
}

// A completion for a receive that has already completed is a duplicate, and is
// ignored. If it stood in for another, that one is missed at the next
// completion, or as a stall. Any other wrong field fails the connection.
void Receiver::OnCompletion(Lane& lane, const ibv_wc& completion) {
  if (shared_.watches_completions) shared_.channel.Wake();
  const WorkId id(completion.wr_id);
  if (!lane.receives.IsOutstanding(id)) [[unlikely]] {
    shared_.counters.bad_completions.Add();
  } else if (completion.status != IBV_WC_SUCCESS || !lane.trusts_receives ||
             ended()) [[unlikely]] {
    lane.trusts_receives = false;
    lane.receives.NoteFlushed(id);
    shared_.channel.OnError(lane, completion);
  } else if (const char* field = OnSuccess(lane, completion)) [[unlikely]] {
    lane.trusts_receives = false;
    shared_.channel.BadCompletion(lane, completion, field);
  }
}

// Takes the leading completions that are faultless eager messages, and does
// their accounts once. Whatever ends the run goes to OnSuccess, to be taken or
// diagnosed.
inline size_t Receiver::TakeEagerRun(Lane& lane,
                                     absl::Span<const ibv_wc> completions) {
  ReceiveQueue& receives = lane.receives;
  // The lane counts messages as its queue counts receives, so no sequence wraps
  // within a row.
  const size_t most =
      std::min<size_t>(completions.size(),
                       std::min<uint32_t>(receives.in_a_row(),
                                          shared_.credits.granted(kMessages)));
  const uint32_t count =
      CountEager(lane, shared_.terms, {completions.data(), most});
  if (count == 0) return 0;
  const char* first = receives.oldest_buffer();
  receives.Free(count);
  shared_.credits.Use(kMessages, count);
  lane.arrived += count;
  shared_.activity += count;
  shared_.core.inbox->OnEager(shared_.channel, first, lane.shape.buffer_bytes,
                              count);
  return count;
}

const char* Receiver::OnSuccess(Lane& lane, const ibv_wc& completion) {
  if (completion.wr_id != lane.receives.oldest_id()) return "wr_id";
  const char* buffer = lane.receives.oldest_buffer();
  lane.receives.Free(1);
  if (completion.qp_num != lane.qp_number) return "qp_num";
  if (buffer != nullptr) return OnMessage(lane, completion, buffer);
  if ((completion.wc_flags & kCheckedFlags) != IBV_WC_WITH_IMM) {
    return "wc_flags";
  }
  ++shared_.activity;
  return lane.posts_callers_buffers()
             ? shared_.channel.rendezvous().OnPart(completion)
             : OnImmediate(lane, completion);
}

void Receiver::OnSharedCompletion(Lane& lane, const ibv_wc& completion,
                                  const char* buffer) {
  if (shared_.watches_completions) shared_.channel.Wake();
  const bool usable =
      completion.status == IBV_WC_SUCCESS && lane.trusts_receives && !ended();
  const char* field = nullptr;
  if (usable) [[likely]] {
    field = completion.qp_num != lane.qp_number
                ? "qp_num"
                : OnMessage(lane, completion, buffer);
    if (field == nullptr) return;
  }
  // The SRQ needs its buffer back, and the message may yet prove whole.
  if (!ended()) lane.Park(buffer);
  lane.trusts_receives = false;
  if (field != nullptr) {
    return shared_.channel.BadCompletion(lane, completion, field);
  }
  shared_.channel.OnError(lane, completion);
}

const char* Receiver::OnImmediate(Lane& lane, const ibv_wc& completion) {
  const bool is_signal = completion.opcode == IBV_WC_RECV;
  const Flow flow = is_signal ? kSignals : kOneSided;
  if (shared_.lane_of[flow] != &lane ||
      (!is_signal && completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM)) {
    return "opcode";
  }
  if (is_signal && completion.byte_len != 0) return "byte_len";
  ++lane.arrived;
  if (Admits(lane, flow)) {
    shared_.core.inbox->OnCookie(shared_.channel, flow,
                                 ntohl(completion.imm_data));
  }
  return nullptr;
}

const char* Receiver::OnMessage(Lane& lane, const ibv_wc& completion,
                                const char* buffer) {
  const Terms& terms = shared_.terms;
  if (const char* field =
          WrongField(completion, buffer, sizeof(Header) + terms.trailer_bytes,
                     lane.shape.buffer_bytes)) {
    return field;
  }
  auto header = FieldAt<Header>(buffer, 0);
  // They were equal. A NIC that has lied may still be writing an SRQ's buffer.
  header.length = completion.byte_len;
  if (header.epoch != terms.receive_epoch ||
      header.sequence != static_cast<uint16_t>(lane.arrived)) {
    return "epoch or sequence";
  }
  if (terms.trailer_bytes != 0 &&
      !HasTrailer(lane.arrived, buffer, header.length)) {
    return "trailer";
  }
  ++shared_.activity;
  Deliver(lane, header, buffer);
  return nullptr;
}

bool Receiver::HasTrailer(uint64_t count, const char* buffer,
                          size_t length) const {
  const auto trailer = FieldAt<Trailer>(buffer, length - sizeof(Trailer));
  return trailer.count == count && trailer.epoch == shared_.terms.receive_epoch;
}

void Receiver::Salvage() {
  for (const std::unique_ptr<Lane>& lane : shared_.lanes) {
    lane->trusts_receives = false;
    if (ended()) continue;
    if (lane->pooled()) SalvageMessages(*lane);
    if (lane->posts_callers_buffers()) shared_.channel.rendezvous().Salvage();
  }
}

std::vector<const char*> Receiver::WholeMessages(const Lane& lane) const {
  const uint32_t trailer_bytes = shared_.terms.trailer_bytes;
  std::map<uint16_t, const char*> landed;
  for (const char* buffer : lane.Landed()) {
    const auto header = FieldAt<Header>(buffer, 0);
    if (header.epoch == shared_.terms.receive_epoch) {
      landed[header.sequence] = buffer;
    }
  }
  std::vector<const char*> messages;
  for (auto count = lane.arrived; const auto next = landed.extract(count);
       ++count) {
    const char* buffer = next.mapped();
    const auto header = FieldAt<Header>(buffer, 0);
    if (header.length < sizeof header + trailer_bytes ||
        std::cmp_greater(header.length, lane.shape.buffer_bytes)) {
      break;
    }
    const bool whole = trailer_bytes != 0
                           ? HasTrailer(count, buffer, header.length)
                           : header.length <= kOnePacketBytes ||
                                 landed.contains(header.sequence + 1);
    if (!whole) break;
    messages.push_back(buffer);
  }
  return messages;
}

void Receiver::SalvageMessages(Lane& lane) {
  uint64_t next = lane.arrived;
  for (const char* buffer : WholeMessages(lane)) {
    // One of an unknown kind is not counted, and leaves a gap.
    if (ended() || lane.arrived != next++) return;
    Deliver(lane, FieldAt<Header>(buffer, 0), buffer);
  }
}

// A FIN is sent only once its payload's write has completed.
void Receiver::SalvageFins() {
  Rendezvous& rendezvous = shared_.channel.rendezvous();
  if (ended() || !rendezvous.awaits_fin()) return;
  for (const char* buffer : WholeMessages(shared_.lane(kControl))) {
    if (FieldAt<Header>(buffer, 0).kind == WireKind::kFin &&
        rendezvous.awaits_fin())
      rendezvous.OnFin();
  }
}

void Receiver::Deliver(Lane& lane, const Header& header, const char* buffer) {
  Channel& channel = shared_.channel;
  if (header.kind < WireKind::kEager || header.kind > WireKind::kMarkSeen) {
    return channel.Reject("a message of an unknown kind");
  }
  ++lane.arrived;
  const Flow flow = FlowOf(header.kind);
  if (!Admits(lane, flow)) return;
  const absl::string_view body(
      buffer + sizeof header,
      header.length - sizeof header - shared_.terms.trailer_bytes);
  Inbox& inbox = *shared_.core.inbox;
  if (header.kind == WireKind::kEager) {
    inbox.OnEager(channel, buffer, header.length, 1);
  } else if (flow == kMessages) {
    inbox.OnMessage(channel, header, body);
  } else if (flow == kControl) {
    OnControl(header, body);
  } else {
    inbox.OnCookie(channel, flow, static_cast<uint32_t>(header.tag));
  }
}

// Whether the peer had a credit for a message, on the lane that it used.
bool Receiver::Admits(const Lane& lane, Flow flow) {
  if (state_ == State::kUnstarted && !StartLate(flow)) return false;
  if (shared_.lane_of[flow] != &lane || shared_.credits.granted(flow) == 0)
      [[unlikely]] {
    shared_.channel.Reject("a message without a credit, or on the wrong lane");
    return false;
  }
  shared_.credits.Use(flow, 1);
  return true;
}

void Receiver::OnControl(const Header& header, absl::string_view body) {
  Channel& channel = shared_.channel;
  if (body.size() != sizeof(Control)) {
    return channel.Reject("a control message of the wrong length");
  }
  const auto control = FieldAt<Control>(body.data(), 0);
  if (!shared_.credits.Refill(control.credits)) {
    return channel.Reject("more credits than it has receives");
  }
  const uint16_t* sent = control.sent;
  for (const std::unique_ptr<Lane>& lane : shared_.lanes) {
    const auto ahead = static_cast<int16_t>(*sent++ - lane->arrived);
    if (ahead > 0) lane->promised = lane->arrived + ahead;
  }
  channel.ReturnCredit(kControl);
  if (!channel.sender().controls().empty()) channel.Wake();
  // By then the operations that it could be about have their results.
  if (shared_.state == ChannelState::State::kConcluded) return;
  if (header.kind == WireKind::kCts) {
    channel.rendezvous().OnCts(header.tag, control);
  } else if (header.kind == WireKind::kFin) {
    channel.rendezvous().OnFin();
  } else if (header.kind == WireKind::kGoodbye) {
    channel.OnGoodbye();
  } else if (header.kind > WireKind::kGoodbye &&
             shared_.core.rails != nullptr) {
    shared_.core.rails->OnControl(channel, header.kind, header.tag);
  }
}

}  // namespace faultline::internal
