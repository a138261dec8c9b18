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

// Sends a small message that nobody waits for by the short way, if it can.
inline bool TryInjectTagged(Core& core, Peer& peer, uint64_t tag,
                            const ConstBuffer& data, const Callback& done,
                            const OperationOptions& options) {
  if (peer.sending == nullptr || !IsFireAndForget(done, options) ||
      !core.memory.AllowsCopyFrom(data) ||
      !peer.sending->InjectMessage(core.inline_request,
                                   options.matching_context, tag, data.data(),
                                   data.size())) {
    return false;
  }
  peer.counters->bytes_sent.Add(static_cast<int64_t>(data.size()));
  return true;
}

// As Endpoint's Send, SendGather and SendActive.
absl::Status SendTagged(Core& core, Mailbox& mailbox, Peer& peer, uint64_t tag,
                        const ConstBuffer& data, Callback&& done,
                        const OperationOptions& options);
absl::Status SendPieces(Core& core, Mailbox& mailbox, Peer& peer, uint64_t tag,
                        absl::Span<const ConstBuffer> pieces, Callback&& done,
                        const OperationOptions& options);
absl::Status SendToHandler(Core& core, Mailbox& mailbox, Peer& peer,
                           uint8_t handler, const ConstBuffer& data,
                           Callback&& done, const OperationOptions& options);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_SEND_H_
