// What the parts of a channel share.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_STATE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_STATE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "transport/channel/credits.h"
#include "transport/channel/lane.h"
#include "transport/channel/peer.h"
#include "transport/channel/terms.h"

namespace faultline::internal {

struct ChannelState {
  enum class State : uint8_t {
    kConnecting,
    kRunning,
    kFailed,     // Nothing more is posted. The manager will call Stop.
    kStopped,    // What still arrives is delivered.
    kConcluded,  // Every operation has its result.
  };

  bool running() const { return state == State::kRunning; }
  bool may_post() const { return state <= State::kRunning; }
  // Only for a flow that this end has.
  Lane& lane(Flow flow) const { return *lane_of[flow]; }

  Channel& channel;
  ContextCore& core;
  Link& link;
  Peer& peer;
  EndpointCounters& counters;
  State state = State::kConnecting;
  // Whether the channel wants Service after each completion: it does while it
  // is connecting, closing or draining.
  bool watches_completions = true;
  // Counts successful completions.
  uint64_t activity = 0;
  std::array<Lane*, kFlows> lane_of = {};
  Credits credits = {};
  Terms terms = {};
  std::vector<std::unique_ptr<Lane>> lanes = {};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_STATE_H_
