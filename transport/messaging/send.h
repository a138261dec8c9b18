// The sending side of tagged and active messages.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_SEND_H_
#define FAULTLINE_TRANSPORT_MESSAGING_SEND_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/channel/core.h"
#include "transport/memory.h"
#include "transport/messaging/mailbox.h"
#include "transport/operation.h"

namespace faultline::internal {

// Sends a small message that nobody waits for by the fast path, if it can.
[[gnu::always_inline]] inline bool TryInjectTagged(
    Peer& peer, uint64_t tag, const ConstBuffer& data,
    const OperationOptions& options) {
  Channel* channel = peer.sending;
  if (channel == nullptr || !IsFireAndForget(options)) return false;
  ContextCore& core = channel->core();
  if (core.inherited() || !core.memory.AllowsCopyFrom(data) ||
      !channel->sender().CanInjectMessage(data.size())) [[unlikely]] {
    return false;
  }
  channel->sender().InjectMessage(core.inline_message, options.matching_context,
                                  tag, data.data(), data.size());
  return true;
}

// As Endpoint's Send, SendGather and SendActive.
absl::Status SendTagged(ContextCore& core, Mailbox& mailbox, Peer& peer,
                        uint64_t tag, const ConstBuffer& data, Callback&& done,
                        const OperationOptions& options);
absl::Status SendPieces(ContextCore& core, Mailbox& mailbox, Peer& peer,
                        uint64_t tag, absl::Span<const ConstBuffer> pieces,
                        Callback&& done, const OperationOptions& options);
absl::Status SendToHandler(ContextCore& core, Mailbox& mailbox, Peer& peer,
                           uint8_t handler, const ConstBuffer& data,
                           Callback&& done, const OperationOptions& options);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_SEND_H_
