#include "transport/channel/sender.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "transport/channel/channel.h"
#include "transport/channel/core.h"
#include "transport/verbs/opcodes.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {
namespace {

// Whether Finish would do no more than that.
bool OnlyNeedsReporting(const Operation& operation) {
  return operation.block.data == nullptr && !operation.holds_up_flushes &&
         operation.stage == Operation::Stage::kOther;
}

}  // namespace

Sender::Sender(ChannelState& shared, DeviceQueues& queues)
    : shared_(shared),
      device_index_(queues.device().index()),
      buffers_(queues.send_buffers()),
      controls_(shared, *this, buffers_),
      barriers_(shared) {}

void Sender::Start() {
  const Terms& terms = shared_.terms;
  if (const Lane* lane = shared_.lane_of[kMessages]) {
    const uint32_t overhead = sizeof(Header) + terms.trailer_bytes;
    inline_message_limit_ =
        std::min(terms.tagged_eager_limit,
                 lane->inline_bytes - std::min(lane->inline_bytes, overhead));
  }
  if (terms.peer.windows[kOneSided] != 0) {
    inline_write_limit_ = shared_.lane(kOneSided).inline_bytes;
    write_limit_ = terms.max_message_bytes;
  }
  for (int flow = 0; flow < kMatchedFlows; ++flow) {
    sent_at_start_[flow] = shared_.peer.sent.sent(static_cast<Flow>(flow));
  }
}

char* Sender::StageInBlock(Operation& operation, size_t bytes, BufferUse use) {
  assert(bytes <= shared_.core.layout.message_buffer_bytes());
  operation.block = buffers_.Take(use);
  operation.block_use = use;
  Carry(operation, operation.block.data, bytes, {operation.block.lkey});
  operation.send_flags = 0;
  return operation.block.data;
}

absl::Status Sender::Refusal() const {
  return buffers_.error().ok() ? shared_.core.TryAgain(shared_.peer)
                               : buffers_.error();
}

uint32_t Sender::Shortages() const {
  uint32_t bits = 0;
  const auto note = [&bits](bool lacking) {
    bits = bits << 1 | (lacking ? 1 : 0);
  };
  for (const Flow flow : {kSignals, kMessages, kOneSided}) {
    const Lane* lane = shared_.lane_of[flow];
    note(lane != nullptr && !lane->sends.HasRoom());
    note(shared_.terms.peer.windows[flow] != 0 && !shared_.credits.Has(flow));
  }
  note(buffers_.Available(BufferUse::kRequest) < 1);
  note(buffers_.Available(BufferUse::kRequest) < 2);
  note(buffers_.Available(BufferUse::kParked) < 1);
  return bits;
}

void Sender::Discard(Operation* operation) {
  if (operation->block.data != nullptr) {
    buffers_.Give(std::exchange(operation->block, {}), operation->block_use);
  }
  shared_.core.operations.Free(operation);
}

absl::Status Sender::PinSlowly(Operation& operation, bool writing) {
  MemoryRegistry& memory = shared_.core.memory;
  const auto pin = [&](Registration*& registration, const void* data,
                       size_t size, LocalKey& key) {
    if (registration == nullptr) {
      registration = memory.Borrow(data, size, writing);
    }
    const absl::StatusOr<ibv_mr*> region =
        memory.RegionOn(*registration, shared_.link.device());
    if (region.ok()) key = registration->KeyIn(**region);
    return region.status();
  };
  if (!operation.uses_extras || operation.extras->pieces.empty()) {
    return pin(operation.registration, operation.data, operation.size,
               operation.local_key);
  }
  for (Operation::Piece& piece : operation.extras->pieces) {
    absl::Status status =
        pin(piece.registration, piece.data, piece.size, piece.key);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

void Sender::Describe(Operation& request, const Operation& source,
                      size_t offset, size_t length) {
  assert(length > 0);
  request.send_flags = 0;
  if (!source.uses_extras || source.extras->pieces.empty()) {
    return Carry(request, source.data + offset, length, source.local_key);
  }
  request.sg_list = request.piece_list;
  request.num_sge = 0;
  for (const Operation::Piece& piece : source.extras->pieces) {
    const size_t skipped = std::min(offset, piece.size);
    const size_t taken = std::min(length, piece.size - skipped);
    offset -= skipped;
    length -= taken;
    if (taken == 0) continue;
    request.piece_list[request.num_sge++] =
        piece.key.Entry(piece.data + skipped, taken);
  }
}

void Sender::SetRemoteTarget(Lane& lane, Operation& request, Operation& source,
                             ibv_wr_opcode opcode, size_t length,
                             uint64_t address, uint32_t rkey) {
  const size_t most = shared_.terms.max_message_bytes;
  size_t offset = 0;
  const auto aim = [&](Operation& part, size_t bytes) {
    Describe(part, source, offset, bytes);
    part.opcode = opcode;
    part.wr.rdma = {address + offset, rkey};
    offset += bytes;
  };
  while (length - offset > most) {
    Operation* part = shared_.core.operations.New();
    aim(*part, most);
    lane.sends.Add(part);
    source.touched = true;
  }
  aim(request, length - offset);
}

void Sender::SendMessage(Flow flow, Operation* operation, char* staged,
                         WireKind kind, uint32_t matching_context, uint64_t tag,
                         bool more) {
  Lane& carrier = shared_.lane(flow);
  const Trailer trailer = {carrier.sent++, shared_.terms.send_epoch};
  const Header header = {.epoch = trailer.epoch,
                         .sequence = static_cast<uint16_t>(trailer.count),
                         .kind = kind,
                         .length = operation->piece.length,
                         .matching_context = matching_context,
                         .tag = tag};
  std::memcpy(staged, &header, sizeof header);
  if (shared_.terms.trailer_bytes != 0) {
    std::memcpy(staged + header.length - sizeof trailer, &trailer,
                sizeof trailer);
  }
  if (flow == kMessages) {
    shared_.peer.sent.NoteMessage(
        tag, kind == WireKind::kActive ? Label::kActive : matching_context);
  } else if (flow != kControl) {
    shared_.peer.sent.NoteCookie(flow);
  }
  operation->opcode = IBV_WR_SEND;
  shared_.credits.Spend(flow);
  Submit(carrier, operation, more);
}

void Sender::SendImmediate(Flow flow, Operation* operation, uint32_t cookie,
                           bool more) {
  operation->imm_data = htonl(cookie);
  ++shared_.lane(flow).sent;
  shared_.peer.sent.NoteCookie(flow);
  shared_.credits.Spend(flow);
  Submit(shared_.lane(flow), operation, more);
}

void Sender::Submit(Lane& lane, Operation* operation, bool more) {
  assert(shared_.state != ChannelState::State::kConcluded);
  if (operation->done && !more && lane.sends.CanInject() && shared_.may_post())
    return PostAwaited(lane, operation);
  operation->channel = &shared_.channel;
  lane.sends.Add(operation);
  if (operation->injected) lane.sends.NoteInjected();
  if (more) return shared_.channel.Wake();
  Post(lane);
}

void Sender::SubmitChain(Lane& lane, absl::Span<ChainedRequest> before,
                         Operation* last) {
  if (!shared_.may_post() || !lane.sends.CanPostChain(before.size() + 1)) {
    lane.sends.AddCopies(before);
    return Submit(lane, last, /*more=*/false);
  }
  last->channel = &shared_.channel;
  if (const int error = lane.sends.PostChain(before, last))
    PostFailed(lane, error);
}

void Sender::SubmitMarker(Lane& lane, Operation* operation) {
  ClearSgList(*operation);
  operation->opcode = IBV_WR_RDMA_WRITE;
  operation->send_flags = IBV_SEND_SIGNALED;
  operation->wr.rdma = {};
  Submit(lane, operation, /*more=*/false);
}

inline void Sender::Post(Lane& lane) {
  if (!shared_.may_post()) [[unlikely]] {
    return;
  }
  if (const int error = lane.sends.Post()) [[unlikely]] {
    PostFailed(lane, error);
  }
}

void Sender::PostFailed(Lane& lane, int error) {
  lane.channel.PostFailed(lane, Verb::kPostSend, error);
}

void Sender::PostQueued() {
  for (const std::unique_ptr<Lane>& lane : shared_.lanes) {
    if (lane->sends.has_queued() && !shared_.channel.blocked()) Post(*lane);
  }
}

void Sender::QueueRefused(Lane& lane, const InlineRequest& request,
                          int result) {
  const int error = ErrnoOf(Verb::kPostSend, result);
  Sender& sender = lane.channel.sender();
  Operation* copy = lane.channel.core().operations.New();
  copy->opcode = request.opcode;
  copy->wr = request.wr;
  copy->injected = true;
  std::memcpy(sender.Stage(lane, *copy, request.piece.length),
              // NOLINTNEXTLINE(performance-no-int-to-ptr)
              reinterpret_cast<const void*>(request.piece.addr),
              request.piece.length);
  sender.Submit(lane, copy, /*more=*/true);
  PostFailed(lane, error);
}

// Takes the leading completions that are faultless, each for the oldest request
// and with nothing to do but report it. Whatever ends the run is
// OnCompletion's.
size_t Sender::OnCompletions(Lane& lane, absl::Span<const ibv_wc> completions) {
  SendQueue& sends = lane.sends;
  Operations& operations = shared_.core.operations;
  const uint32_t qp_number = lane.qp_number;
  const ibv_wc* next = completions.begin();
  for (const ibv_wc* const end = lane.trusts_sends ? completions.end() : next;
       next != end; ++next) {
    Operation* const oldest = sends.oldest_posted();
    if (oldest == nullptr || next->wr_id != oldest->wr_id ||
        (oldest->send_flags & IBV_SEND_SIGNALED) == 0 ||
        next->status != IBV_WC_SUCCESS || next->qp_num != qp_number ||
        next->opcode != CompletionOpcode(oldest->opcode) ||
        !OnlyNeedsReporting(*oldest)) [[unlikely]] {
      break;
    }
    operations.Succeed(sends.TakePosted());
  }
  const auto count = static_cast<size_t>(next - completions.begin());
  if (count == 0) {
    OnCompletion(lane, *next);
    return 1;
  }
  shared_.activity += count;
  sends.FreeSlots(WorkId(next[-1].wr_id));
  if (!sends.has_queued()) sends.AllowInjections();
  WakeIfWaiting(sends);
  return count;
}

// A completion for work that has already completed is a duplicate, and is
// ignored. If it stood in for another, that one is missed at the next
// completion, or as a stall. Any other wrong field fails the connection.
void Sender::OnCompletion(Lane& lane, const ibv_wc& completion) {
  const WorkId id(completion.wr_id);
  SendQueue& sends = lane.sends;
  if (!sends.IsOutstanding(id)) [[unlikely]] {
    return shared_.counters.bad_completions.Add();
  }
  if (completion.status != IBV_WC_SUCCESS || !lane.trusts_sends) [[unlikely]] {
    StopTrustingCompletions(lane);
    sends.NoteFlushed(id);
    return shared_.channel.OnError(lane, completion);
  }
  const Operation* signalled = sends.NextSignalled();
  const char* wrong = nullptr;
  if (signalled == nullptr || signalled->wr_id != id.bits()) {
    wrong = "wr_id";
  } else if (completion.qp_num != lane.qp_number) {
    wrong = "qp_num";
  } else if (completion.opcode != CompletionOpcode(signalled->opcode)) {
    wrong = "opcode";
  }
  if (wrong != nullptr) [[unlikely]] {
    StopTrustingCompletions(lane);
    return shared_.channel.BadCompletion(lane, completion, wrong);
  }
  ++shared_.activity;
  sends.FreeSlots(id);
  for (bool last = false; !last;) {
    Operation* operation = sends.TakePosted();
    last = operation == signalled;
    Finish(operation);
  }
  WakeIfWaiting(sends);
}

inline void Sender::WakeIfWaiting(const SendQueue& sends) {
  if (sends.has_queued() || !controls_.empty() || shared_.watches_completions) {
    shared_.channel.Wake();
  }
}

void Sender::StopTrustingCompletions(Lane& lane) {
  if (!std::exchange(lane.trusts_sends, false)) return;
  lane.unacknowledged = lane.sends.unconfirmed();
  injection_lost_ |= lane.sends.has_unconfirmed_injection();
}

void Sender::Finish(Operation* operation) {
  if (operation->block.data != nullptr) {
    const Block block = std::exchange(operation->block, {});
    if (operation->reads_into_block) {
      std::memcpy(operation->data, block.data, operation->size);
    }
    buffers_.Give(block, operation->block_use);
  }
  if (operation->stage == Operation::Stage::kWriting) {
    operation->stage = Operation::Stage::kOther;
    operation->zero_copy = operation->touched = false;
    return controls_.Add(operation, WireKind::kFin, 0, {});
  }
  if (operation->holds_up_flushes)
    barriers_.Release(operation, absl::OkStatus());
  shared_.core.operations.Succeed(operation);
}

void Sender::NoteLoss(const absl::Status& cause) {
  users_work_lost_ = true;
  shared_.peer.lost.Update(cause);
  shared_.core.lost.Update(cause);
}

void Sender::Abort(Operation* operation, const absl::Status& cause) {
  if (operation->block.data != nullptr) {
    held_blocks_.push_back(
        {std::exchange(operation->block, {}), operation->block_use});
  }
  users_work_lost_ |= operation->done && !operation->harmless;
  if (operation->injected) NoteLoss(cause);
  if (operation->holds_up_flushes) barriers_.Release(operation, cause);
  if (operation->touched && operation->zero_copy) {
    ++operation->holds;
    held_.PushBack(operation);
  }
  const bool unknown = operation->touched && !operation->harmless;
  shared_.core.operations.Conclude(
      operation, cause, unknown ? Outcome::kUnknown : Outcome::kFailed);
}

void Sender::Conclude(const absl::Status& cause) {
  shared_.peer.refused_id = 0;
  shared_.peer.refused_rkey.reset();
  for (const std::unique_ptr<Lane>& lane : shared_.lanes) {
    StopTrustingCompletions(*lane);
    if (lane->refused_id != 0 && lane.get() == shared_.lane_of[kOneSided])
      shared_.peer.refused_id = lane->refused_id;
    while (Operation* operation = lane->sends.TakePosted()) {
      operation->touched = true;
      if (operation->wr_id == lane->refused_id) {
        operation->harmless = true;
        if (operation->opcode == IBV_WR_RDMA_WRITE ||
            operation->opcode == IBV_WR_RDMA_READ)
          shared_.peer.refused_rkey = operation->wr.rdma.rkey;
      }
      Abort(operation, cause);
    }
    while (Operation* queued = lane->sends.TakeQueued()) Abort(queued, cause);
  }
  while (Operation* carrier = controls_.Take()) Abort(carrier, cause);
  assert(barriers_.empty());
  if (std::exchange(injection_lost_, false)) NoteLoss(cause);

  if (shared_.peer.channel != &shared_.channel) return;
  for (const Flow flow : {kSignals, kMessages, kOneSided}) {
    const uint64_t sent = shared_.peer.sent.sent(flow) - sent_at_start_[flow];
    if (sent == 0) continue;
    const uint64_t doubtful =
        users_work_lost_ ? shared_.lane(flow).unacknowledged : 0;
    if (doubtful < sent) shared_.peer.sent.Confirm(flow, doubtful);
  }
}

void Sender::ReportHeld() {
  for (Operation* held : held_) {
    shared_.core.operations.ReportUnreleased(held);
  }
}

void Sender::Release() {
  while (Operation* held = held_.PopFront()) {
    shared_.core.operations.DropHold(held);
  }
  for (const HeldBlock& held : held_blocks_) {
    buffers_.Give(held.block, held.use);
  }
  held_blocks_.clear();
}

}  // namespace faultline::internal
