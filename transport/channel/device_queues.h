// What the connections on one device share: CQs, SRQs and pools.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_
#define FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transport/channel/layout.h"
#include "transport/channel/shared_receives.h"
#include "transport/device/device.h"
#include "transport/lanes.h"
#include "transport/memory/block_pool.h"
#include "transport/memory/registry.h"
#include "transport/platform/backend.h"

namespace faultline::internal {

class Lane;

struct CompletionQueue {
  ibv_cq* cq = nullptr;
  // Taken by the poll that follows arming, and not yet handled.
  std::optional<ibv_wc> early;
  // Room for lanes, and how much of that none has reserved.
  int whole_room = 0;
  int room = 0;
  // Room of lanes that have gone. Their completions may still be here, so it is
  // free only once the CQ has been seen empty.
  int draining = 0;
  int failed_polls = 0;
  bool armed = false;
  int number = 0;
  Shared<ibv_cq> owner;
};

// Shared by the context and the device's connections, so that the pools' memory
// outlasts every QP. For the context's owner only.
class DeviceQueues {
 public:
  // The references must outlive the result.
  static absl::StatusOr<std::shared_ptr<DeviceQueues>> Create(
      const Backend& backend, MemoryRegistry& registry, Device& device,
      const DataPathOptions& options, const Layout& layout);
  ~DeviceQueues();

  Device& device() const { return device_; }
  int channel_fd() const { return channel_->fd; }
  const std::vector<std::unique_ptr<CompletionQueue>>& cqs() const {
    return cqs_;
  }
  BlockPool& send_buffers() { return send_buffers_; }
  // A block holds all the receive buffers of one lane.
  BlockPool& ReceiveBuffers(const LaneShape& shape);

  // A CQ with room for all that the lane can have outstanding.
  absl::StatusOr<CompletionQueue*> Reserve(const LaneShape& shape);
  static void Unreserve(CompletionQueue& queue, const LaneShape& shape) {
    queue.draining += RoomFor(shape);
  }

  absl::StatusOr<SharedReceives*> JoinSrq(const LaneShape& shape);
  void LeaveSrq(const LaneShape& shape, bool failed);
  // Null if there is none.
  SharedReceives* srq(int lane) const {
    return lane < kMaxLaneShapes ? srqs_[lane].get() : nullptr;
  }
  // The lanes on SRQs, whose completions name them in no other way.
  absl::flat_hash_map<uint32_t, Lane*>& lanes_by_qp() { return lanes_by_qp_; }

  // Takes the channel's events, and asks for one from each CQ. After an error
  // the descriptor cannot be relied on until a later call succeeds.
  absl::Status Arm();

 private:
  DeviceQueues(const Backend& backend, MemoryRegistry& registry, Device& device,
               const DataPathOptions& options, const Layout& layout);

  static int RoomFor(const LaneShape& shape) {
    return shape.send_depth + (shape.uses_srq ? 0 : shape.receive_slots);
  }
  absl::StatusOr<CompletionQueue*> AddCq(const LaneShape& shape);

  Verbs& verbs_;
  MemoryRegistry& registry_;
  Device& device_;
  const DataPathOptions& options_;
  const Layout& layout_;
  Shared<ibv_comp_channel> channel_;
  std::vector<std::unique_ptr<CompletionQueue>> cqs_;
  BlockPool send_buffers_;
  std::array<std::unique_ptr<BlockPool>, kMaxLaneShapes> receive_buffers_;
  std::array<std::unique_ptr<SharedReceives>, kMaxLaneShapes> srqs_;
  uint64_t srq_postings_ = 0;
  absl::flat_hash_map<uint32_t, Lane*> lanes_by_qp_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_DEVICE_QUEUES_H_
