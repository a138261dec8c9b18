// How receives are posted, matched and filled.
#include "transport/messaging/mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

// Cookies are matched like messages, in contexts beyond those of users.
MatchKey CookieKey(const Peer& source, Flow flow) {
  return {.source = source.id, .context = uint32_t{UINT16_MAX} + 1 + flow};
}

absl::Status NeedsCallback() {
  return absl::InvalidArgumentError("a receive needs a callback");
}

}  // namespace

Mailbox::Mailbox(Core& core, Peer& anyone, Hooks hooks)
    : core_(core), anyone_(anyone), hooks_(std::move(hooks)) {}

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
  if (message == nullptr) return Post(receive, source);
  const ReceiveId id{receive->id};
  Unlist(message);
  DeliverKept(receive, message);
  return id;
}

absl::StatusOr<ReceiveId> Mailbox::CheckAndReceive(
    Peer& source, uint64_t tag, const Buffer& buffer, Callback&& done,
    const OperationOptions& options) {
  if (absl::Status status = CheckBuffer(buffer, done); !status.ok()) {
    return status;
  }
  const MatchKey key = {tag, source.id, options.matching_context};
  Unexpected* message = matcher_.FindMessage(key, options.ignore);
  if (source.ended && message == nullptr) return core_.NotReady(source);
  Operation* receive = NewReceive(source, buffer, std::move(done), options);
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
  Operation* receive = NewReceive(source, {}, std::move(done), options);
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
  DeliverKept(NewReceive(anyone_, buffer, std::move(done), options), message);
  return absl::OkStatus();
}

bool Mailbox::Withdraw(Operation* receive, absl::Status cause) {
  if (receive == nullptr || receive->stage != Operation::Stage::kUnmatched) {
    return false;
  }
  matcher_.RemoveReceive(receive);
  if (receive->peer != nullptr) receive->peer->receives.Remove(receive);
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
  if (receive->peer != nullptr) receive->peer->receives.Remove(receive);
  receive->stage = Operation::Stage::kOther;
  return receive;
}

inline void Mailbox::Deliver(Operation* receive, Peer& source,
                             const Arrival& arrival) {
  receive->counters = source.counters.get();
  receive->result.source = source.id;
  receive->result.tag = arrival.tag;
  receive->result.length = arrival.length;
  receive->size = std::min(receive->size, arrival.length);
  if (arrival.payload == nullptr) [[unlikely]] {
    return DeliverOffer(receive, source, arrival);
  }
  if (arrival.offer_id != 0) Acknowledge(source, arrival);
  if (receive->size > 0) {
    if (MemoryRegistry::IsDeviceMemory(receive->registration)) [[unlikely]] {
      return RefuseDeviceMemory(receive);
    }
    std::memcpy(receive->data, arrival.payload, receive->size);
    receive->counters->bytes_received.Add(static_cast<int64_t>(receive->size));
  }
  core_.operations.ConcludeReceive(receive);
}

void Mailbox::RefuseDeviceMemory(Operation* receive) {
  core_.operations.Conclude(
      receive,
      absl::UnimplementedError(
          "a message from self() cannot go into GPU memory"),
      Outcome::kFailed);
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

void Mailbox::DeliverOffer(Operation* receive, Peer& source, Arrival arrival) {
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

inline void Mailbox::Arrive(Peer& source, uint32_t matching_context,
                            const Arrival& arrival) {
  const MatchKey key = {arrival.tag, source.id, matching_context};
  if (Operation* receive = TakeReceive(key)) [[likely]] {
    if (arrival.channel != nullptr) arrival.channel->ReturnCredit(kMessages);
    return Deliver(receive, source, arrival);
  }
  KeepArrival(source, matching_context, arrival);
}

void Mailbox::KeepArrival(Peer& source, uint32_t matching_context,
                          Arrival arrival) {
  const bool is_offer = arrival.payload == nullptr;
  Unexpected* message = NewMessage(
      source, kMessages, {arrival.payload, is_offer ? 0 : arrival.length});
  message->key = {arrival.tag, source.id, matching_context};
  message->length = arrival.length;
  message->is_offer = is_offer;
  message->offer_id = arrival.offer_id;
  Keep(message, arrival.channel);
}

inline bool Mailbox::Takes(Channel& channel, const Header& header,
                           absl::string_view payload) const {
  if (header.matching_context <= UINT16_MAX &&
      (!core_.options.receive_into_device_memory || payload.empty()))
      [[likely]] {
    return true;
  }
  channel.Reject("a message that this context does not take");
  return false;
}

void Mailbox::OnMessage(Channel& channel, const Header& header,
                        absl::string_view body) {
  if (header.kind != WireKind::kEager) [[unlikely]] {
    return header.kind == WireKind::kActive
               ? OnActive(channel, header.tag, body)
               : OnOffer(channel, header, body);
  }
  if (!Takes(channel, header, body)) return;
  Arrive(channel.peer(), header.matching_context,
         {header.tag, body.size(), body.data(), 0, &channel});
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
  if (!Takes(channel, header, body)) return;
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
