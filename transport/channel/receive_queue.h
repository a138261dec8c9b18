// The receiving half of a lane that has no SRQ.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "transport/channel/layout.h"
#include "transport/channel/work_id.h"
#include "transport/memory/block_pool.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// RC completes receives in order, so two counts say all there is to know.
class ReceiveQueue {
 public:
  ReceiveQueue(Verbs& verbs, const LaneShape& shape)
      : verbs_(verbs),
        slots_(shape.uses_srq ? 0 : shape.receive_slots),
        buffer_bytes_(shape.buffer_bytes) {}

  // `first_id` has sequence 0. `buffers` holds one for each slot, or is empty.
  void Attach(ibv_qp* qp, WorkId first_id, Block buffers) {
    qp_ = qp;
    first_id_ = first_id.bits();
    buffers_ = buffers;
  }

  uint32_t outstanding() const { return posted_ - completed_; }
  bool HasRoom() const { return outstanding() < slots_; }

  // Both return 0 or an errno. Replenish fills every free slot, in chains;
  // after an error the slots that were refused are still free.
  int Replenish();
  int PostOne(ibv_sge piece);

  bool IsOutstanding(WorkId id) const {
    return static_cast<uint16_t>(id.sequence() - completed_) < outstanding();
  }
  bool IsNext(WorkId id) const {
    return id.sequence() == static_cast<uint16_t>(completed_);
  }
  // The buffer that the NIC fills next, and may be filling; null if none.
  const char* Peek() const {
    return buffers_.data != nullptr && outstanding() > 0
               ? buffers_.data + size_t{oldest_} * buffer_bytes_
               : nullptr;
  }
  // Frees the oldest slot. Its buffer stays as it is until Replenish.
  const char* Take() {
    const size_t offset = size_t{oldest_} * buffer_bytes_;
    if (++oldest_ == slots_) oldest_ = 0;
    ++completed_;
    return buffers_.data != nullptr ? buffers_.data + offset : nullptr;
  }
  // Frees the slots up to that of `id`, which is outstanding, for good.
  void NoteFlushed(WorkId id) {
    completed_ += static_cast<uint16_t>(id.sequence() - completed_) + 1;
  }

 private:
  Verbs& verbs_;
  ibv_qp* qp_ = nullptr;
  uint64_t first_id_ = 0;
  Block buffers_;
  uint32_t slots_;
  uint32_t buffer_bytes_;
  uint32_t oldest_ = 0;
  uint32_t posted_ = 0;
  uint32_t completed_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_
