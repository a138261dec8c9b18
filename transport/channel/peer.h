// What an endpoint keeps from one connection to the next, and after its last.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_PEER_H_
#define FAULTLINE_TRANSPORT_CHANNEL_PEER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "transport/channel/losses.h"
#include "transport/channel/operations.h"
#include "transport/channel/send_log.h"
#include "transport/channel/wire.h"
#include "transport/connection/data_plane.h"
#include "transport/counters.h"
#include "transport/memory/list.h"
#include "transport/peer.h"

namespace faultline::internal {

class Engine;

// A message, notification or signal that came before its receive.
struct Unexpected {
  enum class Form : uint8_t {
    kWhole,
    kRts,   // The payload is still with the sender.
    kLoss,  // Only once claimed: the receive gets `loss`.
  };

  MatchKey key;
  size_t length = 0;
  bool claimed = false;
  Flow flow = kMessages;
  Form form = Form::kWhole;
  uint32_t cookie = 0;
  // The id for which the sender awaits a CTS, or 0; and on which of the peer's
  // connections.
  uint64_t rts_id = 0;
  uint32_t connection = 0;
  uint64_t id = 0;
  // Its place among the context's messages.
  uint64_t order = 0;
  std::shared_ptr<Peer> peer;
  std::vector<char> payload;
  absl::Status loss;

  ListLinks<Unexpected> in_order;
  ListLinks<Unexpected> by_tag;
  ListLinks<Unexpected> by_source;
  ListLinks<Unexpected> by_owner;  // In its peer's list, or a spare one.
  ListLinks<Unexpected> orphan;    // Among those whose peer has ended.
};

// What has come from an endpoint's peer, over all its connections.
struct ReceiveLog {
  // A receive that failed with the last connection.
  struct Failed {
    MatchKey key;
    uint64_t ignore;
  };

  // The sender: its context, and its endpoint there.
  uint64_t instance = 0;
  uint64_t endpoint = 0;
  // The sender's first messages went to a process, or an endpoint, of which
  // nothing is known here.
  bool joined_late = false;
  // Counts of what has come, or is known to be lost.
  std::array<uint64_t, kMatchedFlows> seen = {};
  std::vector<Failed> failed;
  // `seen` when those failed.
  std::array<uint64_t, kMatchedFlows> seen_at_failure = {};
};

// A caller of Endpoint::Close who waits until the peer cannot reach memory.
struct Closer {
  std::function<void(const absl::Status&)> done;
  bool told_of_delay = false;
};

// For the context's owner only.
struct Peer : std::enable_shared_from_this<Peer> {
  // Whether its messages and receives match with nothing more to consider.
  bool matches_plainly() const {
    return !ended && !closed_here && losses.empty();
  }

  // The endpoint that the user knows.
  Peer& owner() { return root != nullptr ? *root : *this; }

  // Its connection while that takes new work; null once the context has gone.
  Channel* sending = nullptr;
  // Points at null once the context has gone.
  std::shared_ptr<Engine*> engine;
  // Its connection, from when that starts until it has concluded.
  Channel* channel = nullptr;
  // How many have started.
  uint32_t connections = 0;
  // How many, its rails' too, have a QP that may still take a request.
  int unfenced = 0;
  // Why one of those has outlived its operations.
  absl::Status unfenced_cause;

  EndpointId id{};
  // Of its latest connection that started.
  std::optional<PeerIdentity> identity;
  // Of a rail.
  std::shared_ptr<Peer> root;
  // ContextCore::Shortages when a call was last told to try again.
  uint32_t refused_for = 0;
  // Of the put or get that the peer refused, if that ended the last connection.
  // The key is known only if that was an Operation, or once a batch has told.
  uint64_t refused_id = 0;
  std::optional<uint32_t> refused_rkey;
  // Of an accepted one.
  std::optional<OriginId> origin;
  // The endpoint with which its messages began, if that was another.
  std::optional<EndpointId> first_of_stream;
  bool is_self = false;
  bool closed_here = false;
  // It has no connection, and will get none. A QP that could not be stopped may
  // still bring messages.
  bool ended = false;
  // Once closed here: the last receive that was posted before that.
  uint64_t last_receive = 0;
  EndpointInfo info;
  std::shared_ptr<EndpointCounters> counters;
  // Why an injected operation may have been lost, until a flush reports it.
  absl::Status lost;
  std::vector<Closer> closers;

  // Unmatched receives that name it.
  List<Operation, &Operation::peer_links> receives;
  List<Unexpected, &Unexpected::by_owner> unexpected;
  std::array<size_t, kMatchedFlows> unexpected_bytes = {};
  Losses losses;
  ReceiveLog received;
  SendLog sent;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_PEER_H_
