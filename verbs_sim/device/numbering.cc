#include "verbs_sim/device/numbering.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "verbs_sim/wire/protocol.h"

namespace faultline::sim::nic {

uint32_t QpTable::NextNumber(bool reuse) {
  constexpr uint32_t kLowestNumber = 2;  // 0 and 1 are for management.
  if (reuse && !freed_.empty()) {
    const uint32_t number = freed_.back();
    freed_.pop_back();
    return number;
  }
  if (next_ >= kMulticastQpn) next_ = kLowestNumber;
  return next_++;
}

uint32_t QpTable::Add(Qp& qp, bool reuse) {
  if (++size_ > slots_.size() / 2) {
    const std::vector<Slot> old =
        std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.qp != nullptr) SlotOf(slot.number) = slot;
    }
  }
  uint32_t number = NextNumber(reuse);
  while (SlotOf(number).qp != nullptr) number = NextNumber(reuse);
  SlotOf(number) = {number, &qp};
  return number;
}

void QpTable::Remove(uint32_t number, bool reuse) {
  SlotOf(number) = {};
  --size_;
  if (reuse) freed_.push_back(number);
}

uint32_t KeyTable::Add(Keyed& owner) {
  if (freed_.empty()) {
    owners_.push_back(&owner);
    return static_cast<uint32_t>(kFirstIndex + owners_.size() - 1) << 8;
  }
  const uint32_t key = ibv_inc_rkey(freed_.back());
  freed_.pop_back();
  owners_[SlotOf(key)] = &owner;
  return key;
}

void KeyTable::Remove(uint32_t key) {
  owners_[SlotOf(key)] = nullptr;
  freed_.push_back(key);
  NoteRedefined();
}

}  // namespace faultline::sim::nic
