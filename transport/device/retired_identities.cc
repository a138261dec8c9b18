#include "transport/device/retired_identities.h"

#include <algorithm>
#include <cassert>

namespace faultline::internal {
namespace {

constexpr int kBlockBits = 7;
constexpr uint32_t kBlockSize = 1 << kBlockBits;
// How many packets of one QP the fabric is taken to hold at most. Keeping every
// PSN ever used would let a few busy connections use up all 2^24.
constexpr uint32_t kPacketsInFlight = 4096;

uint64_t BlockKey(uint32_t qp_number, Direction direction, uint32_t psn) {
  return uint64_t{qp_number} << 32 | static_cast<uint64_t>(direction) << 24 |
         (psn & kPsnMask) >> kBlockBits;
}

}  // namespace

PsnWindow PsnWindow::InFlight(uint32_t start, uint32_t next, bool exact) {
  const uint32_t behind = std::min((next - start) & kPsnMask, kPacketsInFlight);
  // After a failure, much may have been sent that never arrived.
  const uint32_t ahead = exact ? 1 : kPacketsInFlight;
  return {.first = (next - behind) & kPsnMask, .count = behind + ahead};
}

void RetiredIdentities::Retire(Slot& slot, uint32_t qp_number, PsnWindow sent,
                               PsnWindow received) {
  assert(slot.record_.size() == 1 && slot.record_.front().qp_number == 0);
  Record& record = slot.record_.front();
  record.qp_number = qp_number;
  record.windows = {sent, received};
  CountBlocks(record, 1);
  size_.Add();
}

void RetiredIdentities::StartExpiry(Slot& slot) {
  if (slot.record_.empty() || slot.record_.front().qp_number == 0) return;
  slot.record_.front().expiry = Now() + lifetime_;
  expiring_.splice(expiring_.end(), slot.record_);
  WakeAt(expiring_.front().expiry);
}

bool RetiredIdentities::Allows(uint32_t qp_number, Direction direction,
                               uint32_t psn) const {
  // The next block too, so that the first packets do not run into a window.
  return !blocks_.contains(BlockKey(qp_number, direction, psn)) &&
         !blocks_.contains(BlockKey(qp_number, direction, psn + kBlockSize));
}

void RetiredIdentities::Step() {
  while (!expiring_.empty() && Reached(expiring_.front().expiry)) {
    CountBlocks(expiring_.front(), -1);
    expiring_.pop_front();
    size_.Add(-1);
  }
}

void RetiredIdentities::CountBlocks(const Record& record, int change) {
  for (const Direction direction : {Direction::kSend, Direction::kReceive}) {
    const PsnWindow& window = record.windows[static_cast<size_t>(direction)];
    for (uint32_t psn = window.first & ~(kBlockSize - 1);
         psn < window.first + window.count; psn += kBlockSize) {
      const uint64_t key = BlockKey(record.qp_number, direction, psn);
      assert(change > 0 || blocks_.contains(key));
      if ((blocks_[key] += change) == 0) blocks_.erase(key);
    }
  }
}

}  // namespace faultline::internal
