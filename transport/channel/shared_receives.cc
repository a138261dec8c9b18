#include "transport/channel/shared_receives.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

bool IsBackPressure(int error) { return error == ENOMEM || error == EAGAIN; }

SharedReceives::SharedReceives(Verbs& verbs, MemoryRegistry& registry,
                               Device& device, const LaneShape& shape,
                               int depth, uint64_t& postings)
    : verbs_(verbs),
      lane_(shape.index),
      buffer_bytes_(shape.buffer_bytes),
      batch_(std::clamp(depth / 4, 1, kReceiveChain)),
      postings_(postings),
      pool_(registry, device, size_t{buffer_bytes_} * depth, 1),
      slots_(depth) {
  for (int slot = depth; slot-- > 0;) idle_.push_back(slot);
  landed_.reserve(depth);
}

absl::Status SharedReceives::Open(Device& device) {
  if (absl::Status status = pool_.Refill(); !status.ok()) return status;
  block_ = pool_.TakeCleared(buffer_bytes_, sizeof(Header));

  ibv_srq_init_attr attributes = {};
  attributes.attr.max_wr = slots_.size();
  attributes.attr.max_sge = 1;
  ibv_srq* srq = verbs_.CreateSrq(device.pd(), &attributes);
  if (srq == nullptr) {
    const int error = ErrnoOf(Verb::kCreateSrq, srq);
    return VerbStatus(
        Verb::kCreateSrq, error,
        absl::StrCat("srq_depth ", slots_.size(), " on ", device.name()));
  }
  srq_ = device.Adopt(srq);
  return Replenish();
}

const char* SharedReceives::Take(WorkId id) {
  if (id.slot() >= slots_.size()) return nullptr;
  Slot& slot = slots_[id.slot()];
  if (slot.id != id.bits()) return nullptr;
  slot.id = 0;
  idle_.push_back(id.slot());
  return BufferOf(id.slot());
}

absl::Status SharedReceives::Replenish() {
  while (!idle_.empty()) {
    ibv_recv_wr chain[kReceiveChain];
    ibv_sge pieces[kReceiveChain];
    const int count = std::min<int>(idle_.size(), kReceiveChain);
    for (int i = 0; i < count; ++i) {
      const uint32_t slot = idle_[idle_.size() - 1 - i];
      if (slots_[slot].posting != 0) {
        std::memset(BufferOf(slot), 0, sizeof(Header));
      }
      const uint64_t posting = postings_ + 1 + i;
      const WorkId id(posting >> 13, slot, WorkId::kShared,
                      posting * kLaneModulus + lane_);
      pieces[i] = {reinterpret_cast<uintptr_t>(BufferOf(slot)), buffer_bytes_,
                   block_.lkey};
      chain[i] = {id.bits(), chain + i + 1, &pieces[i], 1};
    }
    int error = 0;
    const int posted = PostReceiveChain(
        chain, count, error, [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
          return ErrnoOf(Verb::kPostSrqRecv,
                         verbs_.PostSrqRecv(srq_.get(), first, refused));
        });
    for (int i = 0; i < posted; ++i) {
      slots_[idle_.back()] = {chain[i].wr_id, ++postings_};
      idle_.pop_back();
    }
    if (error != 0) return VerbStatus(Verb::kPostSrqRecv, error);
  }
  return absl::OkStatus();
}

Header SharedReceives::LandedIn(uint32_t slot) const {
  return slots_[slot].id != 0 ? FieldAt<Header>(BufferOf(slot), 0) : Header{};
}

void SharedReceives::NoteLanded() {
  landed_.clear();
  for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
    const Header header = LandedIn(slot);
    if (header.length != 0) landed_.emplace_back(header.epoch, header.sequence);
  }
  std::sort(landed_.begin(), landed_.end());
}

bool SharedReceives::HasLanded(uint32_t epoch, uint16_t sequence) const {
  return std::ranges::binary_search(landed_, std::pair(epoch, sequence));
}

std::vector<const char*> SharedReceives::LandedFor(uint32_t epoch) const {
  std::vector<const char*> buffers;
  for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
    const Header header = LandedIn(slot);
    if (header.length != 0 && header.epoch == epoch) {
      buffers.push_back(BufferOf(slot));
    }
  }
  return buffers;
}

void SharedReceives::ReclaimLanded(uint32_t epoch) {
  for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
    const Header header = LandedIn(slot);
    if (header.length == 0 || header.epoch != epoch) continue;
    slots_[slot].id = 0;
    idle_.push_back(slot);
  }
}

}  // namespace faultline::internal
