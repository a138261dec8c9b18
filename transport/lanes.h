// A context's settings for the data path: lanes, pools and limits.
#ifndef FAULTLINE_TRANSPORT_LANES_H_
#define FAULTLINE_TRANSPORT_LANES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/time/time.h"

namespace faultline {

// One QP of each endpoint. Every purpose is carried by exactly one lane.
struct LaneOptions {
  enum Purpose : uint8_t {
    kBarrier = 1,  // Signals.
    kRegular = 2,  // Eager and active messages, and the RTS of large ones.
    kSync = 4,     // One-sided operations and their notifications.
    kCredit = 8,   // Credits, CTS and FIN, keepalive and goodbye.
    kLarge = 16,   // The payload of large messages.
    kEverything = 31,
  };

  // What is posted to the receive queue.
  enum class Receives : uint8_t {
    // Buffers from a registered pool. kRegular and kCredit need these.
    kPooled,
    // No buffer: enough for kBarrier or kSync. A lane with both gets small
    // ones.
    kEmpty,
    // The buffer of a matched receive. Only for kLarge by itself. Without such
    // a lane, large messages are written through a key made for each.
    kCaller,
  };

  uint8_t purposes = kEverything;
  Receives receives = Receives::kPooled;
  // Requests that may be outstanding; at least 2.
  int send_depth = 64;
  // Messages that the peer may send unanswered, for each purpose of the lane.
  // At least 4 on the lane with kCredit.
  int receive_depth = 32;
  // Of a pooled buffer. On the regular lane this sets the largest eager
  // message, which is 40 bytes less.
  int buffer_bytes = 8192;
  // Lanes with the same number, from 0 to 4, share a CQ.
  int cq = 0;
  // -1 means the context's.
  int service_level = -1;
};

// A lane for each purpose.
std::vector<LaneOptions> DefaultLanes();

// A wrong value is refused by name when the context opens.
struct DataPathOptions {
  // Two contexts whose tables lay the purposes out differently fall back to
  // one lane. Depths and sizes may differ freely.
  std::vector<LaneOptions> lanes = DefaultLanes();
  // If positive, each pooled lane takes its receives from one SRQ a device, of
  // this many buffers. Receive memory then stays flat, but senders may see RNR.
  int srq_depth = 0;

  // Put, get, atomics and notifications.
  bool one_sided = true;
  // Tagged and active messages.
  bool two_sided = true;
  // Lets tagged receives name GPU memory. Peers then send every tagged message
  // by rendezvous, since the CPU could not copy an eager one.
  bool receive_into_device_memory = false;

  // A connection fails when a lane has had requests at the NIC, and none has
  // completed, for between one and 1.25 times this.
  absl::Duration stall_timeout = absl::Seconds(10);
  // For how long a result waits for its buffers, so that both come together.
  absl::Duration release_grace = absl::Milliseconds(200);

  // For each endpoint. Above it the peer gets no more credits until receives
  // take messages. Each message counts 128 bytes more than its payload.
  size_t max_unexpected_bytes = size_t{1} << 20;
  // For all endpoints that have ended. Above it their oldest messages are
  // dropped, and a receive is told.
  size_t max_orphaned_bytes = size_t{16} << 20;
  // Registered buffers for payloads that are copied, for each device. Each
  // connection may have five more.
  int max_send_buffers = 1024;
  // Of a device's first CQ. Larger ones are added as connections need room.
  int cq_entries = 1024;
  // Memory that an operation names without a Region is registered for it. With
  // a limit here it stays registered: see Context::InvalidateCache.
  size_t registration_cache_bytes = 0;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_LANES_H_
