#include "transport/messaging/send.h"

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

// A message, once its pieces have been checked.
struct Outgoing {
  uint64_t tag;
  absl::Span<const ConstBuffer> pieces;
  size_t size = 0;
  // Whether the CPU may not read some piece.
  bool on_device = false;
};

absl::Status Measure(const ContextCore& core, Outgoing& message) {
  for (const ConstBuffer& piece : message.pieces) {
    if (!core.memory.Allows(piece, /*writing=*/false)) {
      return core.memory.BufferError(piece);
    }
    if (__builtin_add_overflow(message.size, piece.size(), &message.size)) {
      return absl::InvalidArgumentError("the pieces' sizes overflow");
    }
    message.on_device |= piece.size() > 0 && MemoryRegistry::IsDeviceMemory(
                                                 MemoryRegistry::Of(piece));
  }
  if (core.options.two_sided) return absl::OkStatus();
  return absl::FailedPreconditionError("two_sided is off in this context");
}

void Gather(const Outgoing& message, char* out) {
  for (const ConstBuffer& piece : message.pieces) {
    if (piece.size() == 0) continue;
    std::memcpy(out, piece.data(), piece.size());
    out += piece.size();
  }
}

// Null, with the reason in `status`, unless a message can go now.
Channel* ReadyChannel(const ContextCore& core, Peer& peer,
                      absl::Status& status) {
  Channel* channel = peer.sending;
  if (channel == nullptr) {
    status = core.NotReady(peer);
  } else if (channel->terms().peer.windows[kMessages] == 0) {
    status = absl::FailedPreconditionError("two_sided is off at the peer");
  } else if (!channel->sender().CanSend(kMessages)) {
    status = core.TryAgain(peer);
  }
  return status.ok() ? channel : nullptr;
}

absl::Status TooLargeToCopy(absl::string_view what, const Outgoing& message,
                            size_t limit) {
  return absl::InvalidArgumentError(absl::StrCat(
      what, " must be host memory of at most ", limit, " bytes; this is ",
      message.on_device ? "GPU memory of " : "", message.size));
}

// Sends the message whole. `write` puts its `size` bytes where it is told.
template <typename Write>
inline absl::Status SendEager(ContextCore& core, Channel& channel,
                              WireKind kind, uint64_t tag, size_t size,
                              Write write, Callback&& done,
                              const OperationOptions& options) {
  Sender& sender = channel.sender();
  Operation* send = core.operations.New();
  char* staged = sender.StageMessage(kMessages, *send, sizeof(Header) + size);
  if (staged == nullptr) [[unlikely]] {
    sender.Discard(send);
    return sender.Refusal();
  }
  write(staged + sizeof(Header));
  core.operations.Accept(*send, std::move(done), options, channel.counters());
  channel.counters().bytes_sent.Add(static_cast<int64_t>(size));
  sender.SendMessage(kMessages, send, staged, kind, options.matching_context,
                     tag, options.more);
  return absl::OkStatus();
}

// Makes `send` hold the payload for a NIC to read.
absl::Status HoldPayload(Channel& channel, Operation& send,
                         const Outgoing& message, bool injected) {
  Sender& sender = channel.sender();
  send.size = message.size;
  // A copy costs less than a registration.
  if (!message.on_device && message.size <= channel.terms().eager_limit) {
    send.data = sender.StageInBlock(send, message.size, BufferUse::kParked);
    if (send.data != nullptr) {
      send.local_key = {send.block.lkey};
      Gather(message, send.data);
      return absl::OkStatus();
    }
    if (injected) return sender.Refusal();
  }
  if (message.pieces.size() >
      channel.rendezvous().MaxPieces(message.on_device)) {
    std::unique_ptr<char[]>& packed = Operations::ExtrasOf(send).packed;
    packed = std::make_unique_for_overwrite<char[]>(message.size);
    send.data = packed.get();
    Gather(message, send.data);
    // Not from the cache, which would outlive the copy.
    send.registration =
        channel.core().memory.Create(send.data, send.size, {.read_only = true});
  } else if (message.pieces.size() == 1) {
    send.UseInPlace(message.pieces[0]);
  } else {
    for (const ConstBuffer& piece : message.pieces) {
      if (piece.size() == 0) continue;
      Registration* registration = MemoryRegistry::Of(piece);
      if (registration != nullptr) registration->Use();
      Operations::ExtrasOf(send).pieces.push_back(
          {static_cast<const char*>(piece.data()),
           piece.size(),
           {},
           registration});
    }
  }
  send.zero_copy = true;
  return sender.Pin(send, /*writing=*/false);
}

// Sends a message whose sender waits for a CTS: with its payload if `eager`.
absl::Status SendRts(ContextCore& core, Channel& channel,
                     const Outgoing& message, bool eager, Callback&& done,
                     const OperationOptions& options) {
  const size_t most = channel.rendezvous().MaxPieces(/*on_device=*/true);
  if (message.on_device && message.pieces.size() > most) {
    return absl::InvalidArgumentError(
        absl::StrCat("a gather with GPU memory can have at most ", most,
                     " pieces; this has ", message.pieces.size()));
  }
  Sender& sender = channel.sender();
  Operation* send = core.operations.New();
  Operation* carrier = core.operations.New();
  char* staged = sender.StageMessage(
      kMessages, *carrier, kEagerOverhead + (eager ? message.size : 0));
  absl::Status status = staged != nullptr ? absl::OkStatus() : sender.Refusal();
  if (status.ok() && !eager) {
    status = HoldPayload(channel, *send, message, /*injected=*/!done);
  }
  if (!status.ok()) {
    sender.Discard(carrier);
    sender.Discard(send);
    return status;
  }

  const RtsBody rts = {message.size, send->id};
  std::memcpy(staged + sizeof(Header), &rts, sizeof rts);
  if (eager) {
    Gather(message, staged + kEagerOverhead);
    send->size = 0;
    send->touched = true;
  }
  core.operations.Accept(*send, std::move(done), options, channel.counters());
  channel.counters().bytes_sent.Add(static_cast<int64_t>(message.size));
  channel.rendezvous().AwaitCts(send);
  sender.SendMessage(kMessages, carrier, staged,
                     eager ? WireKind::kSyncEager : WireKind::kRts,
                     options.matching_context, message.tag, options.more);
  return absl::OkStatus();
}

absl::Status SendToSelf(ContextCore& core, Mailbox& mailbox, Peer& self,
                        const Outgoing& message, bool active, Callback&& done,
                        const OperationOptions& options) {
  if (core.closed || message.on_device) return core.NotReady(self);
  if (active && !mailbox.active().HasHandler(message.tag)) {
    return absl::NotFoundError(
        absl::StrCat("the number ", message.tag, " has no handler"));
  }
  const MatchKey key = {message.tag, self.id, options.matching_context};
  if (!mailbox.HasRoomFor(self, active ? nullptr : &key)) {
    return core.TryAgain(self);
  }
  std::string joined;
  absl::string_view payload;
  if (message.pieces.size() == 1) {
    payload = {static_cast<const char*>(message.pieces[0].data()),
               message.size};
  } else {
    joined.resize(message.size);
    Gather(message, joined.data());
    payload = joined;
  }
  Operation* send = core.operations.New();
  core.operations.Accept(*send, std::move(done), options, *self.counters);
  self.counters->bytes_sent.Add(static_cast<int64_t>(message.size));
  const bool waits = options.synchronous && !active;
  if (active) {
    mailbox.active().PostToSelf(self, static_cast<uint8_t>(message.tag),
                                payload);
  } else {
    mailbox.PostToSelf(self, key, payload, waits ? send : nullptr);
  }
  if (!waits) core.operations.Succeed(send);
  return absl::OkStatus();
}

}  // namespace

absl::Status SendTagged(ContextCore& core, Mailbox& mailbox, Peer& peer,
                        uint64_t tag, const ConstBuffer& data, Callback&& done,
                        const OperationOptions& options) {
  Channel* channel = peer.sending;
  // Sizes from 1 to the limit.
  if (channel == nullptr ||
      data.size() - 1 >= channel->terms().tagged_eager_limit ||
      options.synchronous || !core.memory.AllowsCopyFrom(data) ||
      !channel->sender().CanSend(kMessages)) [[unlikely]] {
    return SendPieces(core, mailbox, peer, tag, {&data, 1}, std::move(done),
                      options);
  }
  return SendEager(
      core, *channel, WireKind::kEager, tag, data.size(),
      [&data](char* out) { std::memcpy(out, data.data(), data.size()); },
      std::move(done), options);
}

absl::Status SendPieces(ContextCore& core, Mailbox& mailbox, Peer& peer,
                        uint64_t tag, absl::Span<const ConstBuffer> pieces,
                        Callback&& done, const OperationOptions& options) {
  Outgoing message = {tag, pieces};
  absl::Status status = Measure(core, message);
  if (!status.ok()) return status;
  if (options.synchronous && !done) {
    return absl::InvalidArgumentError("a synchronous send needs a callback");
  }
  if (peer.is_self) {
    return SendToSelf(core, mailbox, peer, message, /*active=*/false,
                      std::move(done), options);
  }
  Channel* channel = ReadyChannel(core, peer, status);
  if (channel == nullptr) return status;
  const Terms& terms = channel->terms();
  if (!done && (message.on_device || message.size > terms.eager_limit)) {
    return TooLargeToCopy("a send with no callback", message,
                          terms.eager_limit);
  }
  // A synchronous one has an RtsBody in the room that others leave a trailer.
  const bool eager = !message.on_device &&
                     message.size <= terms.tagged_eager_limit &&
                     (!options.synchronous ||
                      message.size + terms.trailer_bytes <= terms.eager_limit);
  if (!eager || options.synchronous) {
    return SendRts(core, *channel, message, eager, std::move(done), options);
  }
  return SendEager(
      core, *channel, WireKind::kEager, tag, message.size,
      [&message](char* out) { Gather(message, out); }, std::move(done),
      options);
}

absl::Status SendToHandler(ContextCore& core, Mailbox& mailbox, Peer& peer,
                           uint8_t handler, const ConstBuffer& data,
                           Callback&& done, const OperationOptions& options) {
  Outgoing message = {handler, {&data, 1}};
  absl::Status status = Measure(core, message);
  if (!status.ok()) return status;
  if (peer.is_self) {
    return SendToSelf(core, mailbox, peer, message, /*active=*/true,
                      std::move(done), options);
  }
  Channel* channel = ReadyChannel(core, peer, status);
  if (channel == nullptr) return status;
  const size_t limit = channel->terms().eager_limit;
  if (message.on_device || message.size > limit) {
    return TooLargeToCopy("an active message", message, limit);
  }
  return SendEager(
      core, *channel, WireKind::kActive, handler, message.size,
      [&message](char* out) { Gather(message, out); }, std::move(done),
      options);
}

}  // namespace faultline::internal
