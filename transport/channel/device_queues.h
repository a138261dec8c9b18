// What the connections on one device share: CQs, SRQs and pools.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_
#define FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transport/channel/completion_queue.h"
#include "transport/channel/layout.h"
#include "transport/channel/send_buffers.h"
#include "transport/channel/shared_receives.h"
#include "transport/device/device.h"
#include "transport/memory/block_pool.h"

namespace faultline::internal {

struct ContextCore;

// Shared by the context and the device's connections, so that the pools' memory
// outlasts every QP. For the context's owner only.
class DeviceQueues {
 public:
  // The references must outlive the result.
  static absl::StatusOr<std::shared_ptr<DeviceQueues>> Create(ContextCore& core,
                                                              Device& device);
  ~DeviceQueues();

  // The device is going down. From here on each queue and pool of receives
  // lasts only as long as a lane uses it.
  void Close();

  Device& device() const { return device_; }
  int channel_fd() const { return channel_->fd; }
  const std::vector<std::unique_ptr<CompletionQueue>>& cqs() const {
    return cqs_;
  }
  SendBufferPool& send_buffers() { return send_buffers_; }
  // A block holds all the receive buffers of one lane.
  BlockPool& ReceiveBuffers(const LaneShape& shape);

  // A CQ with that much room. May drop others, which no lane uses.
  absl::StatusOr<CompletionQueue*> CqWithRoom(const LaneShape& shape, int room);
  // For a lane that has given back what it had.
  void LaneHasGone() {
    if (closed_) DropUnused();
  }

  absl::StatusOr<SharedReceives*> JoinSrq(const LaneShape& shape);
  void LeaveSrq(const LaneShape& shape, bool failed);
  // Null if there is none.
  SharedReceives* srq(int lane) const {
    return lane < kMaxLaneShapes ? srqs_[lane].get() : nullptr;
  }

  // Takes the channel's events, and asks for one from each CQ. After an error
  // the descriptor cannot be relied on until a later call succeeds.
  absl::Status Arm();

 private:
  DeviceQueues(ContextCore& core, Device& device);

  absl::StatusOr<CompletionQueue*> AddCq(const LaneShape& shape, int room);
  void DropUnused();

  ContextCore& core_;
  Device& device_;
  SharedHandle<ibv_comp_channel> channel_;
  std::vector<std::unique_ptr<CompletionQueue>> cqs_;
  SendBufferPool send_buffers_;
  std::array<std::unique_ptr<BlockPool>, kMaxLaneShapes> receive_buffers_;
  std::array<std::unique_ptr<SharedReceives>, kMaxLaneShapes> srqs_;
  uint64_t srq_postings_ = 0;
  bool closed_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_
