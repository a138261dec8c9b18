// How a channel builds requests.
#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/channel/channel.h"
#include "transport/channel/core.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

Operation* Channel::NewRequest() { return core_.operations.New(); }

char* Channel::StageInBlock(Operation& operation, size_t bytes) {
  BlockPool& pool = queues_->send_buffers();
  if (!pool.has_free()) [[unlikely]] {
    pool_error_ = pool.Refill();
    if (!pool.has_free()) return nullptr;
  }
  operation.block = pool.Take();
  Carry(operation, operation.block.data, bytes, operation.block.lkey);
  operation.send_flags = 0;
  return operation.block.data;
}

absl::Status Channel::Refusal() {
  return pool_error_.ok() ? core_.TryAgain(*peer_) : pool_error_;
}

void Channel::Discard(Operation* operation) {
  if (operation->block.data != nullptr) {
    queues_->send_buffers().Give(std::exchange(operation->block, {}));
  }
  core_.operations.Free(operation);
}

absl::Status Channel::PinSlowly(Operation& operation, bool writing) {
  const auto pin = [&](Registration*& registration, const void* data,
                       size_t size, uint32_t& lkey) {
    if (registration == nullptr) {
      registration = core_.memory.Borrow(data, size, writing);
    }
    const absl::StatusOr<ibv_mr*> region =
        core_.memory.RegionOn(*registration, link_.device());
    if (region.ok()) lkey = (*region)->lkey;
    return region.status();
  };
  if (!operation.uses_extras || operation.extras->pieces.empty()) {
    return pin(operation.registration, operation.data, operation.size,
               operation.lkey);
  }
  for (Operation::Piece& piece : operation.extras->pieces) {
    absl::Status status =
        pin(piece.registration, piece.data, piece.size, piece.lkey);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

void Channel::Describe(Operation& request, const Operation& source,
                       size_t offset, size_t length) {
  request.send_flags = 0;
  if (!source.uses_extras || source.extras->pieces.empty()) {
    return Carry(request, source.data + offset, length, source.lkey);
  }
  request.sg_list = request.piece_list;
  request.num_sge = 0;
  for (const Operation::Piece& piece : source.extras->pieces) {
    const size_t skipped = std::min(offset, piece.size);
    const size_t taken = std::min(length, piece.size - skipped);
    offset -= skipped;
    length -= taken;
    if (taken == 0) continue;
    request.piece_list[request.num_sge++] = {
        reinterpret_cast<uintptr_t>(piece.data + skipped),
        static_cast<uint32_t>(taken), piece.lkey};
  }
}

void Channel::Aim(Lane& lane, Operation& request, Operation& source,
                  ibv_wr_opcode opcode, size_t length, uint64_t address,
                  uint32_t rkey) {
  size_t offset = 0;
  const auto aim = [&](Operation& part, size_t bytes) {
    Describe(part, source, offset, bytes);
    part.opcode = opcode;
    part.wr.rdma = {address + offset, rkey};
    offset += bytes;
  };
  while (length - offset > max_message_bytes_) {
    Operation* part = NewRequest();
    aim(*part, max_message_bytes_);
    lane.sends.Add(part);
    source.touched = true;
  }
  aim(request, length - offset);
}

void Channel::SendImmediate(Flow flow, Operation* operation, uint32_t cookie,
                            bool more) {
  operation->imm_data = htonl(cookie);
  ++lane(flow).sent;
  --flows_[flow].credits;
  Submit(lane(flow), operation, more);
}

void Channel::SubmitMarker(Lane& lane, Operation* operation) {
  operation->opcode = IBV_WR_RDMA_WRITE;
  operation->send_flags = IBV_SEND_SIGNALED;
  operation->sg_list = nullptr;
  operation->num_sge = 0;
  operation->wr.rdma = {};
  Submit(lane, operation, /*more=*/false);
}

void Channel::QueueRefused(Flow flow, int result) {
  const int error = ErrnoOf(Verb::kPostSend, result);
  const InlineRequest& request =
      flow == kMessages ? core_.inline_message : core_.inline_write;
  Lane& lane = *lane_of_[flow];
  Operation* copy = NewRequest();
  copy->opcode = request.opcode;
  copy->wr = request.wr;
  copy->injected = true;
  std::memcpy(StageFor(lane, *copy, request.piece.length),
              // NOLINTNEXTLINE(performance-no-int-to-ptr)
              reinterpret_cast<const void*>(request.piece.addr),
              request.piece.length);
  Submit(lane, copy, /*more=*/true);
  PostFailed(lane, Verb::kPostSend, error);
}

void Channel::PostFailed(const Lane& lane, Verb verb, int error) {
  if (IsBackPressure(error)) return RetryLater();
  Fail(VerbStatus(verb, error,
                  absl::StrCat("lane ", lane.shape.Name(), " on ",
                               link_.device().name())),
       FaultSide::kLocal);
}

}  // namespace faultline::internal
