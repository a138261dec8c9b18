// The QP numbers and PSNs that packets still in the fabric may carry.
#ifndef FAULTLINE_TRANSPORT_DEVICE_RETIRED_IDENTITIES_H_
#define FAULTLINE_TRANSPORT_DEVICE_RETIRED_IDENTITIES_H_

#include <array>
#include <cstdint>
#include <list>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "transport/counters.h"
#include "transport/device/event_loop.h"

namespace faultline::internal {

inline constexpr uint32_t kPsnMask = (1 << 24) - 1;

// Acknowledgements carry PSNs of the first; requests, of the second.
enum class Direction : uint8_t { kSend, kReceive };

// `count` PSNs from `first`, which may wrap.
struct PsnWindow {
  // What may be in flight for a QP that went from `start` to `next`. `exact`
  // means that both ends had stopped sending, and that `next` is known.
  static PsnWindow InFlight(uint32_t start, uint32_t next, bool exact);

  uint32_t first = 0;
  uint32_t count = 0;
};

// One device's table. PSNs are kept in blocks, so a lookup is two probes of a
// hash table. A QP number is never refused, only some of its PSNs. For the
// context's owner only.
class RetiredIdentities final : public EventHandler {
 private:
  struct Record {
    uint32_t qp_number = 0;
    std::array<PsnWindow, 2> windows;
    absl::Time expiry;
  };

 public:
  // Room for one QP's record, taken before the QP exists.
  class Slot {
   private:
    friend class RetiredIdentities;
    std::list<Record> record_ = std::list<Record>(1);
  };

  RetiredIdentities(EventLoop& loop, absl::Duration lifetime, Counter& size)
      : EventHandler(loop), lifetime_(lifetime), size_(size) {}

  // Call before the QP is destroyed or reset: its number may be given out again
  // before that call is known to have returned.
  void Retire(Slot& slot, uint32_t qp_number, PsnWindow sent,
              PsnWindow received);
  // Call once the QP is gone. Its windows are free a packet's lifetime later.
  void StartExpiry(Slot& slot);

  // Whether a new QP with this number may start at `psn`.
  bool Allows(uint32_t qp_number, Direction direction, uint32_t psn) const;

 private:
  void Step() override;
  void CountBlocks(const Record& record, int change);

  const absl::Duration lifetime_;
  Counter& size_;
  std::list<Record> expiring_;  // Oldest first.
  // How many records cover each block.
  absl::flat_hash_map<uint64_t, int> blocks_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_RETIRED_IDENTITIES_H_
