// How receives are posted, matched and filled.
#include "transport/messaging/mailbox.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/memory/copy.h"

namespace faultline::internal {
namespace {

// Cookies are matched like messages, in contexts beyond those of users.
MatchKey CookieKey(const Peer& source, Flow flow) {
  return {.source = source.id, .context = uint32_t{UINT16_MAX} + 1 + flow};
}

// For a receive that has left the matcher.
inline void LeavePeer(Operation* receive) {
  if (receive->key.source == EndpointId{}) return;
  receive->peer->receives.Remove(receive);
}

// Says what a receive has matched.
inline void NoteMatch(Operation* receive, const Peer& source, uint64_t tag,
                      size_t length) {
  receive->counters = source.counters.get();
  receive->result.source = source.id;
  receive->result.tag = tag;
  receive->result.length = length;
}

absl::Status NeedsCallback() {
  return absl::InvalidArgumentError("a receive needs a callback");
}

}  // namespace

Mailbox::Mailbox(Core& core, Peer& anyone, Hooks hooks)
    : core_(core),
      anyone_(anyone),
      longest_eager_payload_(
          core.options.receive_into_device_memory ? 0 : SIZE_MAX),
      hooks_(std::move(hooks)) {}

absl::Status Mailbox::CheckBuffer(const Buffer& buffer,
                                  const Callback& done) const {
  if (!done) return NeedsCallback();
  if (!core_.options.two_sided) {
    return absl::FailedPreconditionError("two_sided is off in this context");
  }
  if (!core_.memory.Allows(buffer, /*writing=*/true)) {
    return core_.memory.Objection(buffer);
  }
  if (MemoryRegistry::IsDeviceMemory(MemoryRegistry::Of(buffer)) &&
      !core_.options.receive_into_device_memory) {
    return absl::FailedPreconditionError(
        "a receive into GPU memory needs receive_into_device_memory");
  }
  return absl::OkStatus();
}

ReceiveId Mailbox::MatchOrPost(Operation* receive, Peer& source,
                               Unexpected* message) {
  const ReceiveId id{receive->id};
  if (message == nullptr) {
    matcher_.MakeRoom();
    Post(receive, source);
  } else {
    Unlist(message);
    DeliverKept(receive, message);
  }
  return id;
}

ReceiveId Mailbox::TryReceiveIntoRegion(Peer* named, uint64_t tag,
                                        const Buffer& buffer, Callback& done,
                                        const OperationOptions& options) {
  if (!core_.memory.AllowsCopyTo(buffer)) return {};
  return TryPost(named, tag, buffer, done, options);
}

absl::StatusOr<ReceiveId> Mailbox::Receive(Peer& source, uint64_t tag,
                                           const Buffer& buffer,
                                           Callback&& done,
                                           const OperationOptions& options) {
  if (absl::Status status = CheckBuffer(buffer, done); !status.ok()) {
    return status;
  }
  const MatchKey key = {tag, source.id, options.matching_context};
  Unexpected* message = matcher_.FindMessage(key, options.ignore);
  if (source.ended && message == nullptr) return core_.NotReady(source);
  Operation* receive = NewReceive(buffer);
  core_.operations.Accept(*receive, std::move(done), options, *source.counters);
  receive->key = key;
  receive->ignore = options.ignore;
  return MatchOrPost(receive, source, message);
}

absl::StatusOr<ReceiveId> Mailbox::ExpectCookie(
    Peer& source, Flow flow, uint32_t cookie, Callback&& done,
    const OperationOptions& options) {
  if (!done) return NeedsCallback();
  if (flow == kOneSided && !core_.options.one_sided) {
    return absl::FailedPreconditionError("one_sided is off in this context");
  }
  const MatchKey key = CookieKey(source, flow);
  Unexpected* message = matcher_.FindMessage(key, 0);
  if (source.is_self || (source.ended && message == nullptr)) {
    return core_.NotReady(source);
  }
  Operation* receive = NewReceive({});
  core_.operations.Accept(*receive, std::move(done), options, *source.counters);
  receive->key = key;
  receive->ignore = 0;
  receive->cookie = cookie;
  return MatchOrPost(receive, source, message);
}

absl::Status Mailbox::ReceiveClaimed(MessageId id, Buffer buffer,
                                     Callback&& done,
                                     const OperationOptions& options) {
  if (absl::Status status = CheckBuffer(buffer, done); !status.ok()) {
    return status;
  }
  const auto index = static_cast<uint32_t>(id);
  Unexpected* message =
      index < all_messages_.size() ? all_messages_[index].get() : nullptr;
  if (message == nullptr || MessageId{message->id} != id || !message->claimed) {
    return absl::NotFoundError("no message is claimed with that id");
  }
  Operation* receive = NewReceive(buffer);
  core_.operations.Accept(*receive, std::move(done), options,
                          *anyone_.counters);
  DeliverKept(receive, message);
  return absl::OkStatus();
}

bool Mailbox::Withdraw(Operation* receive, absl::Status cause) {
  if (receive == nullptr || receive->stage != Operation::Stage::kUnmatched) {
    return false;
  }
  matcher_.RemoveReceive(receive);
  LeavePeer(receive);
  core_.operations.Conclude(receive, std::move(cause), Outcome::kFailed);
  return true;
}

void Mailbox::FailReceives(Peer& peer, const absl::Status& cause) {
  while (!peer.receives.empty()) Withdraw(peer.receives.front(), cause);
  if (&peer != &anyone_) return;
  // Receives from anybody are in no list, since only Close needs one.
  for (const std::unique_ptr<Operation>& each : core_.operations.all()) {
    Withdraw(each.get(), cause);
  }
}

inline Operation* Mailbox::TakeReceive(const MatchKey& key) {
  Operation* receive = matcher_.TakeReceive(key);
  if (receive == nullptr) return nullptr;
  LeavePeer(receive);
  return receive;
}

void Mailbox::Deliver(Operation* receive, Peer& source,
                      const Arrival& arrival) {
  NoteMatch(receive, source, arrival.tag, arrival.length);
  if (arrival.payload == nullptr) return DeliverOffer(receive, source, arrival);
  if (arrival.offer_id != 0) Acknowledge(source, arrival);
  DeliverPayload(receive, arrival.payload, arrival.length);
}

inline void Mailbox::DeliverPayload(Operation* receive, const char* payload,
                                    size_t length) {
  if (length > receive->size ||
      MemoryRegistry::IsDeviceMemory(receive->registration)) [[unlikely]] {
    return DeliverWhatFits(receive, payload);
  }
  char* data = receive->data;
  receive->counters->bytes_received.Add(static_cast<int64_t>(length));
  // Its callback runs later.
  core_.operations.Report(receive);
  Copy(data, payload, length);
}

void Mailbox::DeliverWhatFits(Operation* receive, const char* payload) {
  receive->size = std::min(receive->size, receive->result.length);
  if (MemoryRegistry::IsDeviceMemory(receive->registration) &&
      receive->size > 0) {
    return core_.operations.Conclude(
        receive,
        absl::UnimplementedError(
            "a message from self() cannot go into GPU memory"),
        Outcome::kFailed);
  }
  receive->counters->bytes_received.Add(static_cast<int64_t>(receive->size));
  Copy(receive->data, payload, receive->size);
  core_.operations.ConcludeReceive(receive);
}

void Mailbox::Acknowledge(Peer& source, const Arrival& arrival) {
  if (arrival.channel != nullptr) {
    arrival.channel->Acknowledge(arrival.offer_id);
  } else if (source.is_self) {
    Operation* send = core_.operations.Find(arrival.offer_id);
    if (send != nullptr && send->stage == Operation::Stage::kOffered) {
      core_.operations.Succeed(send);
    }
  }
}

void Mailbox::DeliverOffer(Operation* receive, Peer& source,
                           const Arrival& arrival) {
  receive->stage = Operation::Stage::kOther;
  receive->size = std::min(receive->size, arrival.length);
  Channel* channel = arrival.channel;
  if (channel == nullptr || !channel->takes_payloads()) {
    return core_.operations.Conclude(
        receive,
        absl::UnavailableError(
            "the connection ended before the message's payload came"),
        Outcome::kFailed);
  }
  if (receive->size == 0) {
    Acknowledge(source, arrival);
    return core_.operations.ConcludeReceive(receive);
  }
  receive->offer_id = arrival.offer_id;
  absl::Status status = channel->ReceivePayload(receive);
  if (status.ok()) return;
  // The message is lost, so none after it may be delivered as if it were not.
  channel->Fail(status, FaultSide::kLocal);
  core_.operations.Conclude(receive, std::move(status), Outcome::kFailed);
}

void Mailbox::DeliverCookie(Operation* receive, Peer& source, Channel* channel,
                            uint32_t cookie) {
  receive->result.source = source.id;
  if (cookie == receive->cookie) return core_.operations.Succeed(receive);
  absl::Status status = absl::DataLossError(absl::StrCat(
      "the cookie ", cookie, " came where ", receive->cookie, " was expected"));
  if (channel != nullptr) channel->Fail(status, FaultSide::kPeer);
  core_.operations.Conclude(receive, std::move(status), Outcome::kFailed);
}

void Mailbox::DeliverKept(Operation* receive, Unexpected* message) {
  Peer& source = *message->peer;
  Channel* channel =
      message->connection == source.connections ? source.channel : nullptr;
  if (message->flow != kMessages) {
    DeliverCookie(receive, source, channel, message->cookie);
  } else {
    const char* kept = message->payload.empty() ? "" : message->payload.data();
    Deliver(receive, source,
            {message->key.tag, message->length,
             message->is_offer ? nullptr : kept, message->offer_id, channel});
  }
  FreeMessage(message);
}

void Mailbox::Arrive(Peer& source, uint32_t matching_context,
                     const Arrival& arrival) {
  const MatchKey key = {arrival.tag, source.id, matching_context};
  if (Operation* receive = TakeReceive(key)) {
    if (arrival.channel != nullptr) arrival.channel->ReturnCredit(kMessages);
    return Deliver(receive, source, arrival);
  }
  KeepArrival(source, matching_context, arrival);
}

void Mailbox::KeepArrival(Peer& source, uint32_t matching_context,
                          const Arrival& arrival) {
  const bool is_offer = arrival.payload == nullptr;
  Unexpected* message = NewMessage(
      source, kMessages, {arrival.payload, is_offer ? 0 : arrival.length});
  message->key = {arrival.tag, source.id, matching_context};
  message->length = arrival.length;
  message->is_offer = is_offer;
  message->offer_id = arrival.offer_id;
  Keep(message, arrival.channel);
}

inline bool Mailbox::Takes(Channel& channel, uint32_t matching_context,
                           size_t length) const {
  if (matching_context <= UINT16_MAX && length <= longest_eager_payload_)
      [[likely]] {
    return true;
  }
  channel.Reject("a message that this context does not take");
  return false;
}

void Mailbox::OnEager(Channel& channel, const char* messages, size_t stride,
                      size_t count) {
  Peer& source = channel.peer();
  size_t kept = 0;
  for (size_t left = count; left > 0; --left, messages += stride) {
    const auto tag = FieldAt<uint64_t>(messages, offsetof(Header, tag));
    const auto context =
        FieldAt<uint32_t>(messages, offsetof(Header, matching_context));
    // Bounded again, since this reads the buffer again.
    const size_t length = std::min(
        FieldAt<uint32_t>(messages, offsetof(Header, length)) - sizeof(Header),
        stride - sizeof(Header));
    const char* payload = messages + sizeof(Header);
    if (!Takes(channel, context, length)) return;
    if (Operation* receive = TakeReceive({tag, source.id, context}))
        [[likely]] {
      NoteMatch(receive, source, tag, length);
      DeliverPayload(receive, payload, length);
    } else {
      KeepArrival(source, context, {tag, length, payload, 0, &channel});
      ++kept;
    }
  }
  channel.ReturnCredit(kMessages, static_cast<uint16_t>(count - kept));
}

void Mailbox::OnMessage(Channel& channel, const Header& header,
                        absl::string_view body) {
  if (header.kind == WireKind::kActive) {
    return OnActive(channel, header.tag, body);
  }
  OnOffer(channel, header, body);
}

void Mailbox::OnOffer(Channel& channel, const Header& header,
                      absl::string_view body) {
  OfferBody offer;
  if (body.size() < sizeof offer) return channel.Reject("a short offer");
  std::memcpy(&offer, body.data(), sizeof offer);
  body.remove_prefix(sizeof offer);
  const bool eager = header.kind == WireKind::kSyncEager;
  if (body.size() != (eager ? offer.length : 0)) {
    return channel.Reject("an offer of the wrong length");
  }
  if (!Takes(channel, header.matching_context, body.size())) return;
  Arrive(channel.peer(), header.matching_context,
         {header.tag, offer.length, eager ? body.data() : nullptr, offer.id,
          &channel});
}

void Mailbox::OnCookie(Channel& channel, Flow flow, uint32_t cookie) {
  Peer& source = channel.peer();
  const MatchKey key = CookieKey(source, flow);
  if (Operation* receive = TakeReceive(key)) {
    channel.ReturnCredit(flow);
    return DeliverCookie(receive, source, &channel, cookie);
  }
  Unexpected* message = NewMessage(source, flow, {});
  message->key = key;
  message->cookie = cookie;
  Keep(message, &channel);
}

void Mailbox::PostToSelf(Peer& self, const MatchKey& key,
                         absl::string_view payload, Operation* waiter) {
  if (waiter != nullptr) waiter->stage = Operation::Stage::kOffered;
  Arrive(self, key.context,
         {key.tag, payload.size(), payload.empty() ? "" : payload.data(),
          waiter != nullptr ? waiter->id : 0, nullptr});
}

void Mailbox::SetHandler(uint8_t number, Handler handler) {
  if (handlers_.size() <= number) handlers_.resize(number + 1);
  handlers_[number] =
      handler ? std::make_shared<Handler>(std::move(handler)) : nullptr;
}

void Mailbox::OnActive(Channel& channel, uint64_t number,
                       absl::string_view payload) {
  hooks_.catch_up();
  if (!HasHandler(number)) {
    return channel.Reject(absl::StrCat("an active message for the number ",
                                       number, ", which has no handler"));
  }
  channel.ReturnCredit(kMessages);
  channel.counters().bytes_received.Add(static_cast<int64_t>(payload.size()));
  const std::shared_ptr<Handler> handler = handlers_[number];
  (*handler)(channel.peer().id, payload);
}

}  // namespace faultline::internal
