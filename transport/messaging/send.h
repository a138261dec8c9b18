// The sending side of tagged and active messages.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_SEND_H_
#define FAULTLINE_TRANSPORT_MESSAGING_SEND_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/channel/core.h"
#include "transport/memory.h"
#include "transport/messaging/mailbox.h"
#include "transport/operation.h"

namespace faultline::internal {

// The connection on which `data` can go by the fast path, or null.
[[gnu::always_inline]] inline Channel* ChannelForInline(
    Peer& peer, const ConstBuffer& data, const OperationOptions& options) {
  Channel* channel = peer.sending;
  if (channel == nullptr || !ArePlain(options)) return nullptr;
  const ContextCore& core = channel->core();
  if (core.inherited() || !core.memory.AllowsCopyFrom(data) ||
      !channel->sender().CanSendInline(data.size())) [[unlikely]] {
    return nullptr;
  }
  return channel;
}

// These send a small message by that path, if they can.
[[gnu::always_inline]] inline bool TryInjectTagged(
    Peer& peer, uint64_t tag, const ConstBuffer& data,
    const OperationOptions& options) {
  Channel* channel = ChannelForInline(peer, data, options);
  if (channel == nullptr) return false;
  channel->sender().InjectMessage(channel->core().inline_message,
                                  options.matching_context, tag, data.data(),
                                  data.size());
  return true;
}
[[gnu::always_inline]] inline bool TrySendTagged(
    Peer& peer, uint64_t tag, const ConstBuffer& data, Callback& done,
    const OperationOptions& options) {
  Channel* channel = ChannelForInline(peer, data, options);
  if (channel == nullptr || !done || !channel->core().operations.has_free())
    return false;
  Operation* send = channel->core().operations.New();
  Operations::Accept(*send, std::move(done), channel->counters());
  channel->sender().SendInline(send, options.matching_context, tag, data.data(),
                               data.size());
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
