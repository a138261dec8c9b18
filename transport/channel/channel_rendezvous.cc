// How a channel moves a large message once a receive has matched its offer.
//
// The receiver posts its own buffer on the large lane and clears the sender to
// send into it, so no key changes hands. Without such a lane it makes a key for
// exactly that buffer; the sender writes, and then says so.
#include <arpa/inet.h>

#include <algorithm>
#include <utility>

#include "transport/channel/channel.h"
#include "transport/channel/core.h"

namespace faultline::internal {

bool Channel::PostsCallersBuffers() const {
  return lane(kPayloads).shape.receives == LaneOptions::Receives::kCaller;
}

void Channel::AwaitClearance(Operation* send) {
  send->stage = Operation::Stage::kOffered;
  send->channel = this;
  send->cleared = 0;
  offers_.PushBack(send);
}

void Channel::Acknowledge(uint64_t offer_id) {
  if (!takes_payloads()) return;
  QueueControl(NewRequest(), WireKind::kClear, offer_id, {.last = 1});
}

absl::Status Channel::ReceivePayload(Operation* receive) {
  if (PostsCallersBuffers()) {
    if (absl::Status status = Pin(*receive, true); !status.ok()) return status;
    if (uncleared_ == nullptr) uncleared_ = receive;
    receive->cleared = 0;
    Wake();
  } else {
    const absl::StatusOr<uint32_t> rkey = OpenWindow(*receive);
    if (!rkey.ok()) return rkey.status();
    QueueControl(NewRequest(), WireKind::kClear, receive->offer_id,
                 {.last = 1,
                  .rkey = *rkey,
                  .address = reinterpret_cast<uintptr_t>(receive->data),
                  .length = receive->size});
  }
  receive->arrived = 0;
  receive->channel = this;
  incoming_.PushBack(receive);
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Channel::OpenWindow(Operation& receive) {
  RegionOptions options;
  if (const Registration* region = receive.registration) {
    options = region->options;
    options.dmabuf_offset +=
        reinterpret_cast<uintptr_t>(receive.data) - region->address;
  }
  options.remote_write = true;
  options.remote_read = options.remote_atomic = false;
  Registration* window =
      core_.memory.Create(receive.data, receive.size, options);
  const absl::StatusOr<ibv_mr*> region =
      core_.memory.RegionOn(*window, link_.device());
  if (!region.ok()) {
    window->Drop();
    return region.status();
  }
  ++receive.holds;
  Operations::ExtrasOf(receive).window = window;
  window->ending->done = [&operations = core_.operations,
                          &receive](const absl::Status& status) {
    if (status.ok()) operations.DropHold(&receive);
  };
  return (*region)->rkey;
}

void Channel::ClearIncoming() {
  while (uncleared_ != nullptr && lane(kPayloads).receives.HasRoom()) {
    Operation& receive = *uncleared_;
    const auto length = static_cast<uint32_t>(
        std::min<size_t>(receive.size - receive.cleared, max_message_bytes_));
    if (const int error = lane(kPayloads).receives.PostOne(
            {reinterpret_cast<uintptr_t>(receive.data + receive.cleared),
             length, receive.lkey})) {
      refused_payload_ = &lane(kPayloads);
      return PostFailed(lane(kPayloads), Verb::kPostRecv, error);
    }
    receive.touched = receive.zero_copy = true;
    receive.cleared += length;
    const bool last = receive.cleared == receive.size;
    if (last) uncleared_ = OperationList::Next(&receive);
    QueueControl(NewRequest(), WireKind::kClear, receive.offer_id,
                 {.last = last, .length = length});
  }
  refused_payload_ = nullptr;
}

void Channel::OnClear(uint64_t id, const Control& control) {
  Operation* send = core_.operations.Find(id);
  if (send == nullptr || send->stage != Operation::Stage::kOffered ||
      send->channel != this) {
    return Reject("a reply to no offer");
  }
  const bool in_parts = PostsCallersBuffers();
  const size_t left = send->size - send->cleared;
  // Whole parts only, so that a peer cannot make this queue a request a byte.
  const bool sound =
      control.length <= left &&
      (control.last != 0
           ? (!in_parts || control.length <= max_message_bytes_) &&
                 (control.length > 0 || send->cleared == 0)
           : in_parts && control.length == max_message_bytes_);
  if (!sound) return Reject("a reply that does not fit its offer");

  Operation* request = control.last != 0 ? send : NewRequest();
  if (request == send) {
    offers_.Remove(send);
    send->stage = Operation::Stage::kOther;
  }
  if (control.length == 0) return Finish(send);
  Lane& carrier = lane(kPayloads);
  if (in_parts) {
    Describe(*request, *send, send->cleared, control.length);
    request->opcode = IBV_WR_SEND_WITH_IMM;
    request->imm_data = htonl(epoch_ + carrier.sent++);
    send->cleared += control.length;
    send->touched |= request != send;
  } else {
    Aim(carrier, *send, *send, IBV_WR_RDMA_WRITE, control.length,
        control.address, control.rkey);
    send->stage = Operation::Stage::kWriting;
  }
  Submit(carrier, request, /*more=*/false);
}

void Channel::OnPayload(Lane& lane, const ibv_wc& completion) {
  // A receive is outstanding on this lane only for the first of these.
  Operation* receive = incoming_.front();
  if (completion.opcode != IBV_WC_RECV) {
    return BadCompletion(lane, completion, "opcode");
  }
  if (ntohl(completion.imm_data) !=
      epoch_ + static_cast<uint16_t>(lane.arrived)) {
    return BadCompletion(lane, completion, "imm_data");
  }
  if (completion.byte_len !=
      std::min<size_t>(receive->size - receive->arrived, max_message_bytes_)) {
    return BadCompletion(lane, completion, "byte_len");
  }
  ++lane.arrived;
  receive->arrived += completion.byte_len;
  if (uncleared_ != nullptr) Wake();
  if (receive->arrived == receive->size) FinishIncoming();
}

void Channel::OnWritten() {
  if (incoming_.empty() || PostsCallersBuffers()) {
    return Reject("the end of a payload that nobody asked for");
  }
  FinishIncoming();
}

void Channel::FinishIncoming() {
  Operation* receive = incoming_.PopFront();
  counters().bytes_received.Add(static_cast<int64_t>(receive->size));
  core_.operations.ConcludeReceive(receive);
}

// The peer has said goodbye, so it will clear nothing more.
void Channel::AbandonOffers() {
  while (Operation* send = offers_.PopFront()) {
    Abort(send, absl::CancelledError(
                    "the peer closed before a receive matched the message"));
  }
}

}  // namespace faultline::internal
