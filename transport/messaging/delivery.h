// Fills a receive with what it has matched, and answers the sender.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_DELIVERY_H_
#define FAULTLINE_TRANSPORT_MESSAGING_DELIVERY_H_

#include <cassert>
#include <cstddef>
#include <cstdint>

#include "transport/channel/operations.h"
#include "transport/channel/peer.h"

namespace faultline::internal {

// A message's facts, whether it has just come or was kept.
struct Arrival {
  uint64_t tag;
  size_t length;
  const char* payload;  // Null if it is still with the sender.
  uint64_t rts_id;
  Channel* channel;  // Null if the connection that brought it has gone.
};

// Says what a receive has matched.
inline void NoteMatch(Operation* receive, const Peer& source, uint64_t tag,
                      size_t length) {
  assert(receive->done);
  receive->counters = source.counters.get();
  receive->result.source = source.id;
  receive->result.tag = tag;
  receive->result.length = length;
}

// Each is for a receive that has left the matcher. It gets its result now, or
// when its rendezvous ends.
void Deliver(Operations& operations, Operation* receive, Peer& source,
             const Arrival& arrival);
// `channel` is null if the connection that brought the cookie has gone.
void DeliverCookie(Operations& operations, Operation* receive, Peer& source,
                   Channel* channel, uint32_t cookie);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_DELIVERY_H_
