// Accepted endpoints whose dialers may come back as new ones.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_PREDECESSORS_H_
#define FAULTLINE_TRANSPORT_MESSAGING_PREDECESSORS_H_

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "transport/channel/peer.h"
#include "transport/connection/data_plane.h"

namespace faultline::internal {

// A listener that does not reconnect gives a dialer that does a new endpoint.
// The messages are still one stream in each direction, so the new one takes
// over what the old one knew of them.
class Predecessors {
 public:
  // Beyond so many, the oldest is forgotten.
  static constexpr size_t kMost = 1024;

  // Makes it the latest, as when its connection has concluded.
  void Add(Peer& peer) {
    if (!peer.origin.has_value()) return;
    const auto [place, is_new] = places_.try_emplace(*peer.origin);
    if (!is_new) peers_.erase(place->second);
    place->second = peers_.insert(peers_.end(), peer.shared_from_this());
    if (peers_.size() <= kMost) return;
    places_.erase(places_.find(peers_.front()->origin.value_or(OriginId())));
    peers_.pop_front();
  }

  // For an accepted peer, before each connection.
  void Succeed(Peer& peer, const OriginId& origin, bool reconnecting) {
    if (std::exchange(peer.origin, origin).has_value()) return;
    const auto place = places_.find(origin);
    if (place == places_.end()) {
      peer.received.joined_late = reconnecting;
    } else {
      Peer& before = **place->second;
      peer.first_of_stream = before.first_of_stream.value_or(before.id);
      peer.sent = before.sent;
      peer.received = before.received;
      peer.losses.ShareWith(before.losses);
    }
    // The dialer may use a connection that never starts at this end.
    Add(peer);
  }

 private:
  std::list<std::shared_ptr<Peer>> peers_;  // Oldest first.
  std::map<OriginId, std::list<std::shared_ptr<Peer>>::iterator> places_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_PREDECESSORS_H_
