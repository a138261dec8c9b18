// A packet on the simulated wire.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_PACKET_H_
#define FAULTLINE_VERBS_SIM_DEVICE_PACKET_H_

#include <cstdint>
#include <vector>

#include "verbs_sim/device/topology.h"
#include "verbs_sim/wire/protocol.h"

namespace faultline::sim::nic {

// How many packets a QP sends before it lets others use the port.
inline constexpr int kBurstPackets = 16;

struct Packet : Headers {
  Path path;
  uint32_t source_qpn = 0;
  uint16_t pkey = kDefaultPkey;

  // No real packet says the rest. The incarnations (see Qp) are there to detect
  // stale packets, and never decide what happens to one; 0 is unknown.
  uint64_t sender = 0;
  uint64_t meant_for = 0;
  // The requester's outstanding reads and atomics, which a slow responder would
  // still be serving.
  uint8_t reads_ahead = 0;

  std::vector<char> payload;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_PACKET_H_
