// What a wr_id holds: never a pointer, so a wrong one can do no harm.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_WORK_ID_H_
#define FAULTLINE_TRANSPORT_CHANNEL_WORK_ID_H_

#include <cstdint>

namespace faultline::internal {

// From the low bits up: sequence (16), queue (2), slot (22), generation (24).
// The slot names a lane, or a buffer of an SRQ.
class WorkId {
 public:
  enum Queue : uint8_t { kSend = 1, kReceive, kShared };
  static constexpr uint32_t kSequences = 1 << 16;
  static constexpr uint32_t kSlots = 1 << 22;

  explicit WorkId(uint64_t bits) : bits_(bits) {}
  WorkId(uint32_t generation, uint32_t slot, Queue queue, uint16_t sequence)
      : bits_(uint64_t{generation} << 40 | uint64_t{slot} << 18 |
              uint64_t{queue} << 16 | sequence) {}

  uint64_t bits() const { return bits_; }
  uint16_t sequence() const { return static_cast<uint16_t>(bits_); }
  Queue queue() const { return static_cast<Queue>(bits_ >> 16 & 3); }
  uint32_t slot() const { return bits_ >> 18 & (kSlots - 1); }
  // The slot and generation.
  uint64_t owner() const { return bits_ >> 18; }

 private:
  uint64_t bits_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_WORK_ID_H_
