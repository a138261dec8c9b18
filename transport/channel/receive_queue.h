// The receiving half of a lane that has no SRQ.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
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
  void Attach(ibv_qp* qp, WorkId first_id, Block buffers);

  // Counts that wrap.
  uint32_t posted() const { return posted_; }
  uint32_t completed() const { return completed_; }
  uint32_t outstanding() const { return posted_ - completed_; }
  bool HasRoom() const { return outstanding() < slots_; }

  // Both return 0 or an errno. Replenish fills every free slot, in chains;
  // after an error the slots that were refused are still free.
  int Replenish() { return HasRoom() ? PostChains() : 0; }
  int PostOne(absl::Span<ibv_sge> pieces);

  bool IsOutstanding(WorkId id) const {
    return static_cast<uint16_t>(id.sequence() - completed_) < outstanding();
  }
  // How many receives, from the oldest on, have buffers and ids in a row.
  uint32_t in_a_row() const {
    return std::min(std::min(outstanding(), slots_ - oldest_),
                    WorkId::kSequences - completed_ % WorkId::kSequences);
  }
  // The buffer that the NIC fills next, and may be filling; null if none.
  const char* Peek() const {
    return outstanding() > 0 ? oldest_buffer() : nullptr;
  }
  uint64_t oldest_id() const {
    return first_id_ | static_cast<uint16_t>(completed_);
  }
  // Null if the lane has no buffers.
  const char* oldest_buffer() const {
    if (buffers_.data == nullptr) return nullptr;
    return buffers_.data + size_t{oldest_} * buffer_bytes_;
  }
  // Frees the oldest slots, which are in a row. Their buffers stay as they are
  // until Replenish.
  void Free(uint32_t count) {
    oldest_ += count;
    if (oldest_ == slots_) oldest_ = 0;
    completed_ += count;
  }
  // Frees the slots up to that of `id`, which is outstanding, for good.
  void NoteFlushed(WorkId id) {
    completed_ += static_cast<uint16_t>(id.sequence() - completed_) + 1;
  }

 private:
  // A slot's request, which points at the next. Only its wr_id ever changes.
  struct Request : ibv_recv_wr {
    ibv_sge piece;
  };

  int PostChains();

  Verbs& verbs_;
  ibv_qp* qp_ = nullptr;
  uint64_t first_id_ = 0;
  Block buffers_;
  std::vector<Request> requests_;
  uint32_t slots_;
  uint32_t buffer_bytes_;
  uint32_t oldest_ = 0;
  uint32_t posted_ = 0;
  uint32_t completed_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_RECEIVE_QUEUE_H_
