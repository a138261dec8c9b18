// What an endpoint keeps from one connection to the next, and after its last.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_PEER_H_
#define FAULTLINE_TRANSPORT_CHANNEL_PEER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "transport/channel/operations.h"
#include "transport/channel/wire.h"
#include "transport/counters.h"
#include "transport/memory/list.h"
#include "transport/peer.h"

namespace faultline::internal {

class Engine;

// A message, notification or signal that came before its receive.
struct Unexpected {
  MatchKey key;
  size_t length = 0;
  bool claimed = false;
  Flow flow = kMessages;
  // Whether the payload is still with the sender.
  bool is_offer = false;
  uint32_t cookie = 0;
  // The id that the sender waits to have cleared, or 0; and on which of the
  // peer's connections.
  uint64_t offer_id = 0;
  uint32_t connection = 0;
  uint64_t id = 0;
  std::shared_ptr<Peer> peer;
  std::vector<char> payload;

  ListLinks<Unexpected> in_order;
  ListLinks<Unexpected> by_tag;
  ListLinks<Unexpected> by_source;
  // In its peer's list, or in that of messages whose peer has ended.
  ListLinks<Unexpected> by_owner;
};

// For the context's owner only.
struct Peer : std::enable_shared_from_this<Peer> {
  // Its connection while that takes new work; null once the context has gone.
  Channel* sending = nullptr;
  // Points at null once the context has gone.
  std::shared_ptr<Engine*> engine;
  // Its connection, from when that starts until it stops.
  Channel* channel = nullptr;
  // How many have started.
  uint32_t connections = 0;
  EndpointId id{};
  bool is_self = false;
  bool closed_here = false;
  // No message will ever come from it again.
  bool ended = false;

  EndpointInfo info;
  std::shared_ptr<EndpointCounters> counters;
  // Why an injected operation may have been lost, until a flush reports it.
  absl::Status lost;

  // Unmatched receives that name it.
  List<Operation, &Operation::peer_links> receives;
  List<Unexpected, &Unexpected::by_owner> unexpected;
  std::array<size_t, kCreditedFlows> unexpected_bytes = {};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_PEER_H_
