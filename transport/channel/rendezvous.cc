#include "transport/channel/rendezvous.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

#include "transport/channel/channel.h"
#include "transport/channel/core.h"

namespace faultline::internal {

namespace {

// If a small part comes with no pad, mlx5 has the CPU store it at the entry's
// address, which in a region that peers can reach is not the memory's own.
bool IsCopied(const Operation& receive, size_t part_bytes) {
  return part_bytes <= kScatterBytes &&
         !MemoryRegistry::IsDeviceMemory(receive.registration);
}

}  // namespace

// Packing makes room for the pad. The CPU cannot pack GPU memory, so that goes
// without, unless the peer may be receiving into its own.
size_t Rendezvous::MaxPieces(bool on_device) const {
  const bool padded =
      lane().posts_callers_buffers() && shared_.terms.pad_bytes != 0;
  const bool needs_pad = !on_device || shared_.terms.peer.wants_rendezvous != 0;
  return std::min<size_t>(lane().max_send_sge - (padded && needs_pad ? 1 : 0),
                          kMaxPieces);
}

void Rendezvous::AwaitCts(Operation* send) {
  send->stage = Operation::Stage::kAwaitingCts;
  send->channel = &shared_.channel;
  send->cleared = 0;
  awaiting_cts_.PushBack(send);
  if (send->injected) sender_.barriers().AddSend(send);
}

void Rendezvous::OnCts(uint64_t id, const Control& control) {
  Operation* send = shared_.core.operations.Find(id);
  if (send == nullptr || send->stage != Operation::Stage::kAwaitingCts ||
      send->channel != &shared_.channel) {
    // Once the connection has stopped, the send may have had its result.
    if (shared_.running()) shared_.channel.Reject("a CTS for no RTS");
    return;
  }
  const bool in_parts = lane().posts_callers_buffers() && control.address == 0;
  const size_t part_bytes = shared_.terms.part_bytes();
  // Whole parts only, so that a peer cannot make this queue a request a byte.
  const bool sound =
      control.length <= send->size - send->cleared &&
      (in_parts || send->cleared == 0) &&
      (control.last != 0 ? (!in_parts || control.length <= part_bytes) &&
                               (control.length > 0 || send->cleared == 0)
                         : in_parts && control.length == part_bytes);
  if (!sound) return shared_.channel.Reject("a CTS that does not fit its RTS");
  if (control.length > 0 && !shared_.running()) return;

  Operation* request = send;
  if (control.last != 0) {
    awaiting_cts_.Remove(send);
    send->stage = Operation::Stage::kOther;
  } else {
    request = shared_.core.operations.New();
    send->touched = true;
  }
  if (control.length == 0) return sender_.Finish(send);
  if (in_parts) return SendPart(request, *send, control.length);
  sender_.SetRemoteTarget(lane(), *send, *send, IBV_WR_RDMA_WRITE,
                          control.length, control.address, control.rkey);
  send->stage = Operation::Stage::kWriting;
  sender_.Submit(lane(), send, /*more=*/false);
}

void Rendezvous::SendPart(Operation* request, Operation& send, size_t length) {
  Sender::Describe(*request, send, send.cleared, length);
  send.cleared += length;
  if (shared_.terms.pad_bytes != 0 &&
      std::cmp_less(request->num_sge, lane().max_send_sge)) {
    request->piece_list[0] = *request->sg_list;
    request->sg_list = request->piece_list;
    request->piece_list[request->num_sge++] = lane().PadToSend();
  }
  request->opcode = IBV_WR_SEND_WITH_IMM;
  request->imm_data =
      htonl(shared_.terms.send_epoch + static_cast<uint16_t>(lane().sent++));
  sender_.Submit(lane(), request, /*more=*/false);
}

void Rendezvous::AbandonSends(const absl::Status& cause) {
  while (Operation* send = awaiting_cts_.PopFront()) sender_.Abort(send, cause);
}

void Rendezvous::SendCts(uint64_t rts_id, const Control& control) {
  sender_.controls().Add(shared_.core.operations.New(), WireKind::kCts, rts_id,
                         control);
}

void Rendezvous::Acknowledge(uint64_t rts_id) {
  if (shared_.channel.answers_rts()) SendCts(rts_id, {.last = 1});
}

absl::Status Rendezvous::Receive(Operation* receive) {
  assert(shared_.channel.answers_rts() && receive->size > 0);
  // A peer with handshake version 1 knows only the way that the lanes say.
  const bool in_parts =
      lane().posts_callers_buffers() &&
      (shared_.terms.pad_bytes != 0 || !shared_.terms.peer.extension);
  absl::Status status =
      in_parts ? sender_.Pin(*receive, /*writing=*/true) : OpenWindow(*receive);
  if (!status.ok()) return status;
  if (in_parts && unposted_ == nullptr) unposted_ = receive;
  receive->cleared = receive->arrived = 0;
  receive->channel = &shared_.channel;
  (in_parts ? incoming_ : awaiting_fin_).PushBack(receive);
  shared_.channel.Wake();
  return absl::OkStatus();
}

absl::Status Rendezvous::OpenWindow(Operation& receive) {
  RegionOptions options;
  if (const Registration* region = receive.registration) {
    options = region->options;
    options.dmabuf_offset +=
        reinterpret_cast<uintptr_t>(receive.data) - region->address;
  }
  options.remote_write = true;
  options.remote_read = options.remote_atomic = false;
  MemoryRegistry& memory = shared_.core.memory;
  Registration* window = memory.Create(receive.data, receive.size, options);
  const absl::StatusOr<ibv_mr*> region =
      memory.RegionOn(*window, shared_.link.device());
  if (!region.ok()) {
    window->Drop();
    return region.status();
  }
  ++receive.holds;
  Operations::ExtrasOf(receive).window = window;
  window->retirement->Await(window->generation,
                            [&operations = shared_.core.operations,
                             &receive](const absl::Status& status) {
                              if (status.ok()) operations.DropHold(&receive);
                            });
  SendCts(receive.rts_id, {.last = 1,
                           .rkey = (*region)->rkey,
                           .address = window->iova,
                           .length = receive.size});
  return absl::OkStatus();
}

void Rendezvous::PostReceives() {
  while (unposted_ != nullptr && lane().receives.HasRoom()) {
    Operation& receive = *unposted_;
    const size_t length = std::min<size_t>(receive.size - receive.cleared,
                                           shared_.terms.part_bytes());
    PartBuffer& own = lane().PartBufferOf(parts_posted_);
    own.pad[kPadBytes - 1] = 0;
    ibv_sge pieces[] = {
        IsCopied(receive, length)
            ? lane().own_key().Entry(own.small, length)
            : receive.local_key.Entry(receive.data + receive.cleared, length),
        lane().own_key().Entry(own.pad, kPadBytes)};
    const int error = lane().receives.PostOne(
        {pieces, shared_.terms.pad_bytes != 0 ? size_t{2} : size_t{1}});
    lane().NoteRefusal(error != 0);
    if (error != 0) {
      return shared_.channel.PostFailed(lane(), Verb::kPostRecv, error);
    }
    ++parts_posted_;
    receive.touched = receive.zero_copy = true;
    receive.cleared += length;
    const bool last = receive.cleared == receive.size;
    if (last) unposted_ = OperationList::Next(&receive);
    SendCts(receive.rts_id, {.last = last, .length = length});
  }
}

uint32_t Rendezvous::NextPartBytes() const {
  const Operation& receive = *incoming_.front();
  return std::min<size_t>(receive.size - receive.arrived,
                          shared_.terms.part_bytes());
}

const char* Rendezvous::OnPart(const ibv_wc& completion) {
  if (shared_.state == ChannelState::State::kConcluded) return nullptr;
  // A receive is outstanding on this lane only for one of these.
  assert(!incoming_.empty());
  if (completion.opcode != IBV_WC_RECV) return "opcode";
  if (ntohl(completion.imm_data) !=
      shared_.terms.receive_epoch + static_cast<uint16_t>(lane().arrived)) {
    return "imm_data";
  }
  if (completion.byte_len != NextPartBytes() &&
      completion.byte_len != NextPartBytes() + shared_.terms.pad_bytes) {
    return "byte_len";
  }
  TakePart();
  return nullptr;
}

uint64_t Rendezvous::LandedParts() const {
  if (incoming_.empty()) return 0;
  uint64_t landed = lane().arrived;
  while (landed < parts_posted_ &&
         lane().PartBufferOf(landed).pad[kPadBytes - 1] != 0) {
    ++landed;
  }
  return landed;
}

void Rendezvous::TakePartsUpTo(uint64_t landed) {
  while (!incoming_.empty() && lane().arrived < landed) TakePart();
}

void Rendezvous::TakePart() {
  Operation& receive = *incoming_.front();
  const size_t length = NextPartBytes();
  if (IsCopied(receive, length)) {
    std::memcpy(receive.data + receive.arrived,
                lane().PartBufferOf(lane().arrived).small, length);
  }
  receive.arrived += length;
  assert(receive.arrived <= receive.cleared);
  ++lane().arrived;
  if (unposted_ != nullptr) shared_.channel.Wake();
  if (receive.arrived == receive.size) FinishOldest(incoming_);
}

void Rendezvous::OnFin() {
  if (awaiting_fin_.empty()) {
    return shared_.channel.Reject("a FIN for no CTS");
  }
  FinishOldest(awaiting_fin_);
}

void Rendezvous::FinishOldest(OperationList& receives) {
  Operation* receive = receives.PopFront();
  shared_.counters.bytes_received.Add(static_cast<int64_t>(receive->size));
  shared_.core.operations.ConcludeReceive(receive);
}

void Rendezvous::Conclude(const absl::Status& cause) {
  AbandonSends(cause);
  unposted_ = nullptr;
  for (OperationList* receives : {&incoming_, &awaiting_fin_}) {
    while (Operation* each = receives->PopFront()) sender_.Abort(each, cause);
  }
}

}  // namespace faultline::internal
