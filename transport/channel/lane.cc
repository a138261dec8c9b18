#include "transport/channel/lane.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/channel/core.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

Lane::Lane(Channel& channel, ContextCore& core, DeviceQueues& queues,
           const LaneShape& shape)
    : channel(channel),
      shape(shape),
      sends(*core.backend.verbs, core.operations, shape.send_depth),
      receives(*core.backend.verbs, shape),
      core_(core),
      queues_(queues),
      owner_(core.lanes.Add(this)) {}

Lane::~Lane() {
  core_.lanes.Remove(owner_);
  Detach();
  const bool may_have_landed = epoch_.has_value() && !closed_gracefully;
  if (cq != nullptr) {
    UpdateCqRoom();
    const int shared = srq != nullptr && may_have_landed ? receive_room() : 0;
    cq->room.Leave(cq_room(),
                   shared + static_cast<int>(sends.outstanding() +
                                             receives.outstanding()));
  }
  if (srq != nullptr) {
    if (may_have_landed) {
      srq->ReclaimLanded(*epoch_);
      core_.blocked = true;  // So that they are posted again.
    }
    if (epoch_.has_value()) srq->lanes_by_epoch.erase(*epoch_);
    queues_.LeaveSrq(shape, may_have_landed);
  }
  if (buffers_.data != nullptr) queues_.ReceiveBuffers(shape).Give(buffers_);
  queues_.LaneHasGone();
}

int Lane::receive_room() const {
  return shape.uses_srq ? std::min(shape.receive_slots, core_.options.srq_depth)
                        : shape.receive_slots;
}

absl::StatusOr<QpSpec> Lane::Reserve() {
  const absl::StatusOr<CompletionQueue*> queue =
      queues_.CqWithRoom(shape, cq_room());
  if (!queue.ok()) return queue.status();
  cq = *queue;
  cq_ticket_ = cq->room.Join(cq_room());
  if (absl::Status status = ReserveBuffers(); !status.ok()) return status;

  const int max_sge = std::max(queues_.device().attr().max_sge, 1);
  QpSpec spec = {.send_cq = cq->owner, .recv_cq = cq->owner};
  if (srq != nullptr) {
    spec.srq = srq->srq();
  } else {
    spec.cap.max_recv_wr = std::max(shape.receive_slots, 1);
    spec.cap.max_recv_sge = posts_callers_buffers() ? std::min(max_sge, 2) : 1;
  }
  if (shape.Carries(kPayloads)) {
    max_send_sge =
        std::min<int>(max_sge, kMaxPieces + (posts_callers_buffers() ? 1 : 0));
  }
  spec.cap.max_send_wr = shape.send_depth;
  spec.cap.max_send_sge = max_send_sge;
  if (pooled() || shape.Carries(kOneSided)) {
    spec.cap.max_inline_data = kInlineBytes;
  }
  // Every lane takes markers, which are writes of no bytes.
  spec.access = IBV_ACCESS_REMOTE_WRITE;
  if (shape.Carries(kOneSided)) {
    spec.access |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  spec.service_level = shape.service_level;
  return spec;
}

absl::Status Lane::ReserveBuffers() {
  if (shape.uses_srq) {
    const absl::StatusOr<SharedReceives*> shared = queues_.JoinSrq(shape);
    if (shared.ok()) srq = *shared;
    return shared.status();
  }
  if (shape.receive_slots == 0 || !(pooled() || posts_callers_buffers())) {
    return absl::OkStatus();
  }
  BlockPool& pool = queues_.ReceiveBuffers(shape);
  if (absl::Status status = pool.Refill(); !status.ok()) return status;
  if (pooled()) {
    // Or what was there before could be taken for a message.
    buffers_ = pool.TakeCleared(shape.buffer_bytes, sizeof(Header));
  } else {
    buffers_ = pool.Take();
    std::memset(buffers_.data, 0xff, shape.BlockBytes());
  }
  return absl::OkStatus();
}

absl::Status Lane::Attach(const LaneQp& qp) {
  const auto first_id = [this](WorkId::Queue queue) {
    return WorkId(owner_ / WorkId::kSlots, owner_ % WorkId::kSlots, queue, 0);
  };
  qp_number = qp.qp->qp_num;
  inline_bytes = std::min<uint32_t>(qp.cap.max_inline_data, kInlineBytes);
  sends.Attach(qp.qp, first_id(WorkId::kSend));
  receives.Attach(qp.qp, first_id(WorkId::kReceive),
                  pooled() ? buffers_ : Block{});
  if (srq != nullptr) srq->lanes_by_qp[qp_number] = this;
  if (posts_callers_buffers()) return absl::OkStatus();
  return VerbStatus(Verb::kPostRecv, receives.Replenish(),
                    absl::StrCat("lane ", shape.Name()));
}

bool Lane::Expect(uint32_t epoch) {
  assert(!epoch_.has_value());
  if (srq != nullptr && !srq->lanes_by_epoch.emplace(epoch, this).second) {
    return false;
  }
  epoch_ = epoch;
  return true;
}

void Lane::Detach() {
  parked_.clear();
  if (srq == nullptr) return;
  const auto entry = srq->lanes_by_qp.find(qp_number);
  if (entry != srq->lanes_by_qp.end() && entry->second == this) {
    srq->lanes_by_qp.erase(entry);
  }
}

void Lane::Park(const char* buffer) {
  // No correct peer has credits for more.
  if (std::cmp_greater_equal(parked_.size(), shape.receive_slots)) return;
  parked_.emplace_back(buffer,
                       std::clamp<size_t>(FieldAt<Header>(buffer, 0).length,
                                          sizeof(Header), shape.buffer_bytes));
}

std::vector<const char*> Lane::Landed() const {
  assert(pooled() && epoch_.has_value());
  std::vector<const char*> landed;
  if (srq != nullptr) {
    landed = srq->LandedFor(*epoch_);
    for (const std::string& copy : parked_) landed.push_back(copy.data());
    return landed;
  }
  for (size_t slot = 0; std::cmp_less(slot, shape.receive_slots); ++slot) {
    const char* buffer = buffers_.data + slot * shape.buffer_bytes;
    const auto header = FieldAt<Header>(buffer, 0);
    if (header.length != 0 && header.epoch == epoch_) landed.push_back(buffer);
  }
  return landed;
}

// Control messages tell of the completions that other lanes have lost. Nothing
// tells of their own, if those that follow are lost too, but the bytes are
// there. The NIC may be writing them, so this is a hint and no more.
bool Lane::NextMessageHasLanded() const {
  const auto next = static_cast<uint16_t>(arrived);
  if (srq != nullptr) return srq->HasLanded(*epoch_, next);
  const char* buffer = receives.Peek();
  if (buffer == nullptr) return false;
  const auto header = FieldAt<Header>(buffer, 0);
  return header.length != 0 && header.epoch == epoch_ &&
         header.sequence == next;
}

bool Lane::Stall::Check(bool waiting, uint32_t now_at) {
  if (!waiting || std::exchange(mark, now_at) != now_at) checks = 0;
  return waiting && checks++ == kStallChecks;
}

Lane::Stalled Lane::CheckForStall() {
  UpdateCqRoom();
  const bool sending = send_stall_.Check(
      sends.awaits_completion() || sends.has_queued(), sends.completed());
  const bool receiving =
      receive_stall_.Check(promised > arrived || NextMessageHasLanded(),
                           static_cast<uint32_t>(arrived));
  if (refusal_stall_.Check(refused_, refusals_ended_)) return Stalled::kRefused;
  if (sending) return Stalled::kSending;
  return receiving ? Stalled::kReceiving : Stalled::kNo;
}

void Lane::UpdateCqRoom() const {
  if (sends.completed() != 0 || receives.completed() != 0 ||
      (arrived != 0 && trusts_receives)) {
    cq->room.NoteCompletion(cq_ticket_);
  }
}

}  // namespace faultline::internal
