// One QP of a connection, and what it has reserved.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_LANE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_LANE_H_

#include <cassert>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transport/channel/device_queues.h"
#include "transport/channel/layout.h"
#include "transport/channel/receive_queue.h"
#include "transport/channel/send_queue.h"
#include "transport/connection/data_plane.h"

namespace faultline::internal {

class Channel;

// How many times CheckForStall is called in one stall_timeout.
inline constexpr int kStallChecks = 4;

class Lane {
 public:
  enum class Stalled : uint8_t { kNo, kSending, kReceiving, kRefused };

  Lane(Channel& channel, ContextCore& core, DeviceQueues& queues,
       const LaneShape& shape);
  // Its QP must be gone, or in RESET.
  ~Lane();

  // Takes CQ room and buffers, and says what QP is needed.
  absl::StatusOr<QpSpec> Reserve();
  // The QP is in INIT. Posts the first receives.
  absl::Status Attach(const LaneQp& qp);
  // Messages to this lane will carry `epoch`. False if another lane of its SRQ
  // has that one.
  [[nodiscard]] bool Expect(uint32_t epoch);
  // The QP takes nothing more, and its number may go to another.
  void Detach();

  bool pooled() const {
    return shape.receives == LaneOptions::Receives::kPooled;
  }
  bool posts_callers_buffers() const {
    return shape.receives == LaneOptions::Receives::kCaller;
  }
  // On such a lane: the pad that is sent, and the buffer of the receive that is
  // posted after `count` others.
  ibv_sge PadToSend() const {
    return own_key().Entry(part_buffers()[shape.receive_slots].pad, kPadBytes);
  }
  PartBuffer& PartBufferOf(uint64_t count) const {
    return part_buffers()[count % shape.receive_slots];
  }
  LocalKey own_key() const { return {buffers_.lkey}; }

  // Keeps a copy of an SRQ's buffer that cannot be delivered yet.
  void Park(const char* buffer);
  // The buffers, in no order, in which a message of this connection has begun
  // to land. Some may have been delivered, and some may not be whole.
  std::vector<const char*> Landed() const;

  // Whether the device had no room for a receive that is due, or no memory for
  // a control message, at the latest try.
  void NoteRefusal(bool refused) {
    refusals_ended_ += std::exchange(refused_, refused) && !refused;
  }
  // Also lets the CQ know what this lane has seen.
  Stalled CheckForStall();
  // Whether no completion is due any more.
  bool drained() const {
    return !sends.awaits_completion() && receives.outstanding() == 0;
  }

  Channel& channel;
  const LaneShape& shape;
  SendQueue sends;
  ReceiveQueue receives;
  CompletionQueue* cq = nullptr;
  SharedReceives* srq = nullptr;
  uint32_t qp_number = 0;
  uint32_t inline_bytes = 0;
  uint32_t max_send_sge = 1;
  // Counts of the requests that use up a receive. `promised` is how many the
  // peer has said that it sent.
  uint64_t sent = 0;
  uint64_t arrived = 0;
  uint64_t promised = 0;

  // After an error or a lie, a queue's completions only count towards its
  // drain.
  bool trusts_sends = true;
  bool trusts_receives = true;
  // As of that moment, how many requests were not acknowledged.
  uint32_t unacknowledged = 0;
  // The wr_id of a request that failed before the peer acted on it.
  uint64_t refused_id = 0;
  // Both goodbyes are through, so nothing is on its way.
  bool closed_gracefully = false;

 private:
  // For how many checks in a row a queue has been stuck at its mark.
  struct Stall {
    bool Check(bool waiting, uint32_t now_at);

    uint32_t mark = 0;
    int checks = 0;
  };

  // For an SRQ: how many of its buffers the peer's credits can fill.
  int receive_room() const;
  int cq_room() const { return shape.send_depth + receive_room(); }
  PartBuffer* part_buffers() const {
    assert(posts_callers_buffers());
    return reinterpret_cast<PartBuffer*>(buffers_.data);
  }
  absl::Status ReserveBuffers();
  bool NextMessageHasLanded() const;
  void UpdateCqRoom() const;

  ContextCore& core_;
  DeviceQueues& queues_;
  // The slot and generation in its wr_ids.
  const uint64_t owner_;
  uint64_t cq_ticket_ = 0;
  Block buffers_;
  std::optional<uint32_t> epoch_;
  std::vector<std::string> parked_;
  Stall send_stall_;
  Stall receive_stall_;
  Stall refusal_stall_;
  bool refused_ = false;
  uint32_t refusals_ended_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_LANE_H_
