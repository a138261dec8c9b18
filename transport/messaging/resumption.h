// What a new connection shows to have been lost with the one before.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_RESUMPTION_H_
#define FAULTLINE_TRANSPORT_MESSAGING_RESUMPTION_H_

#include <cstdint>
#include <vector>

#include "transport/channel/losses.h"
#include "transport/channel/peer.h"
#include "transport/channel/wire.h"

namespace faultline::internal {

struct NewConnection {
  // Whether it is the endpoint's first.
  bool first = false;
  uint64_t peer_instance = 0;
  // Untrusted. Null if the peer has handshake version 1.
  const SendHistory* history = nullptr;
};

// Brings `log` up to date, and returns the losses of which no receive has been
// told, oldest first and without their `order`.
std::vector<Loss> Resume(ReceiveLog& log, const NewConnection& connection);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_RESUMPTION_H_
