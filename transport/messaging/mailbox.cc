// How receives are posted, matched and filled.
#include "transport/messaging/mailbox.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

#include "transport/memory/copy.h"
#include "transport/messaging/resumption.h"

namespace faultline::internal {
namespace {

// More would be no use: each stands for one lost message.
constexpr size_t kMostFailedReceives = 256;

MatchKey CookieKey(const Peer& source, Flow flow) {
  return {.source = source.id, .context = CookieContext(flow)};
}

uint64_t TagOf(const Backlog::Notice& notice) {
  const uint64_t unknown = notice.loss->unknown_bits;
  return (notice.loss->tag & ~unknown) | (notice.query.key.tag & unknown);
}

// For a receive that has left the matcher.
inline void LeavePeer(Operation* receive) {
  if (receive->key.source == EndpointId{}) return;
  receive->peer->receives.Remove(receive);
}

// What its header says, read once.
struct EagerMessage {
  EagerMessage(const char* message, size_t stride, size_t overhead)
      : tag(FieldAt<uint64_t>(message, offsetof(Header, tag))),
        context(FieldAt<uint32_t>(message, offsetof(Header, matching_context))),
        // Bounded again, since this reads the buffer again.
        length(std::min(
            FieldAt<uint32_t>(message, offsetof(Header, length)) - overhead,
            stride - overhead)),
        payload(message + sizeof(Header)) {}

  uint64_t tag;
  uint32_t context;
  size_t length;
  const char* payload;
};

absl::Status NeedsCallback() {
  return absl::InvalidArgumentError("a receive needs a callback");
}

}  // namespace

Mailbox::Mailbox(ContextCore& core, Peer& anyone,
                 std::function<void()> catch_up)
    : core_(core),
      anyone_(anyone),
      longest_eager_payload_(
          core.options.receive_into_device_memory ? 0 : SIZE_MAX),
      backlog_(core, matcher_, anyone),
      active_(core, backlog_, std::move(catch_up)) {}

absl::Status Mailbox::CheckBuffer(const Buffer& buffer,
                                  const Callback& done) const {
  if (!done) return NeedsCallback();
  if (core_.closed) return ContextCore::ClosedError();
  if (!core_.options.two_sided) {
    return absl::FailedPreconditionError("two_sided is off in this context");
  }
  if (!core_.memory.Allows(buffer, /*writing=*/true)) {
    return core_.memory.BufferError(buffer);
  }
  if (MemoryRegistry::IsDeviceMemory(MemoryRegistry::Of(buffer)) &&
      !core_.options.receive_into_device_memory) {
    return absl::FailedPreconditionError(
        "a receive into GPU memory needs receive_into_device_memory");
  }
  return absl::OkStatus();
}

absl::StatusOr<ReceiveId> Mailbox::MatchOrPost(
    Peer& source, const MatchKey& key, const Buffer& buffer, uint32_t cookie,
    Callback&& done, const OperationOptions& options) {
  if (core_.closed || source.closed_here) return core_.NotReady(source);
  const uint64_t ignore = key.context <= UINT16_MAX ? options.ignore : 0;
  Unexpected* message = matcher_.FindMessage(key, ignore);
  const std::optional<Backlog::Notice> notice = backlog_.FindLoss(
      &source != &anyone_ ? &source : nullptr, key, ignore, message);
  if (source.ended && message == nullptr && !notice) {
    return core_.NotReady(source);
  }
  Operation* receive = NewReceive(buffer);
  core_.operations.Accept(*receive, std::move(done), options, *source.counters);
  receive->key = key;
  receive->ignore = ignore;
  receive->cookie = cookie;
  const ReceiveId id{receive->id};
  if (notice) {
    TellOfLoss(receive, *notice);
  } else if (message != nullptr) {
    backlog_.Unlist(message);
    DeliverKept(receive, message);
  } else {
    matcher_.MakeRoom();
    Post(receive, source);
  }
  return id;
}

void Mailbox::TellOfLoss(Operation* receive, const Backlog::Notice& notice) {
  // Telling may drop the backlog's reference to the peer.
  const std::shared_ptr<Peer> peer = notice.peer->shared_from_this();
  NoteMatch(receive, *peer, TagOf(notice), 0);
  core_.operations.Conclude(receive, backlog_.Tell(notice), Outcome::kFailed);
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
  return MatchOrPost(source, {tag, source.id, options.matching_context}, buffer,
                     0, std::move(done), options);
}

absl::StatusOr<ReceiveId> Mailbox::ExpectCookie(
    Peer& source, Flow flow, uint32_t cookie, Callback&& done,
    const OperationOptions& options) {
  if (!done) return NeedsCallback();
  if (flow == kOneSided && !core_.options.one_sided) {
    return absl::FailedPreconditionError("one_sided is off in this context");
  }
  if (source.is_self) return core_.NotReady(source);
  return MatchOrPost(source, CookieKey(source, flow), {}, cookie,
                     std::move(done), options);
}

std::optional<Envelope> Mailbox::Probe(Peer* named, const MatchKey& wanted,
                                       uint64_t ignore, bool claim) {
  Unexpected* message = matcher_.FindMessage(wanted, ignore);
  Envelope envelope;
  if (const auto notice = backlog_.FindLoss(named, wanted, ignore, message)) {
    envelope = {
        .source = notice->peer->id, .tag = TagOf(*notice), .lost = true};
    if (!claim) return envelope;
    message = backlog_.New(*notice->peer, kMessages, {});
    message->key = {envelope.tag, envelope.source, wanted.context};
    message->form = Unexpected::Form::kLoss;
    message->loss = backlog_.Tell(*notice);
  } else if (message != nullptr) {
    envelope = {message->key.source, message->key.tag, message->length};
    if (!claim) return envelope;
    backlog_.Unlist(message);
  } else {
    return std::nullopt;
  }
  message->claimed = true;
  envelope.id = MessageId{message->id};
  return envelope;
}

absl::Status Mailbox::ReceiveClaimed(MessageId id, Buffer buffer,
                                     Callback&& done,
                                     const OperationOptions& options) {
  if (absl::Status status = CheckBuffer(buffer, done); !status.ok()) {
    return status;
  }
  Unexpected* message = backlog_.FindClaimed(id);
  if (message == nullptr) {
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
}

void Mailbox::OnStarted(Channel& channel) {
  Peer& peer = channel.peer();
  const Terms& terms = channel.terms();
  const auto& extension = terms.peer.extension;
  for (Loss& loss :
       Resume(peer.received,
              {.first = peer.connections == 1 && !peer.first_of_stream,
               .peer_instance = terms.peer_instance,
               .history = extension ? &extension->history : nullptr})) {
    AddLoss(peer, std::move(loss));
  }
  if (peer.channel != nullptr) backlog_.ReleaseCredits(peer);
}

void Mailbox::AddLoss(Peer& source, Loss loss) {
  Operation* receive =
      loss.kind == Loss::Kind::kLost
          ? matcher_.FindReceive({loss.tag, source.id, loss.context})
          : nullptr;
  if (receive == nullptr || receive->key.source == EndpointId{}) {
    return backlog_.AddLoss(source, std::move(loss));
  }
  NoteMatch(receive, source, loss.tag, 0);
  Withdraw(receive, LossStatus(loss.kind));
}

void Mailbox::OnConcluded(Peer& peer, const absl::Status& cause) {
  backlog_.LosePayloads(peer);
  predecessors_.Add(peer);
  ReceiveLog& log = peer.received;
  log.seen_at_failure = log.seen;
  for (const Operation* receive : peer.receives) {
    if (log.failed.size() >= kMostFailedReceives) break;
    log.failed.push_back({receive->key, receive->ignore});
  }
  FailReceives(peer, cause);
}

void Mailbox::CloseTo(Peer& peer) {
  if (std::exchange(peer.closed_here, true)) return;
  peer.last_receive = matcher_.last_order();
  backlog_.Forget(peer);
}

void Mailbox::OnEnded(Peer& peer, const absl::Status& cause) {
  FailReceives(peer, cause);
  if (!peer.ended) backlog_.Orphan(peer);
}

void Mailbox::Close(const absl::Status& cause) {
  // These are in no list, since only this would need one.
  for (const std::unique_ptr<Operation>& each : core_.operations.all()) {
    if (each->stage == Operation::Stage::kAwaitingCts) {
      assert(each->channel == nullptr);
      core_.operations.Conclude(each.get(), cause, Outcome::kUnknown);
    }
    Withdraw(each.get(), cause);
  }
  backlog_.ForgetOrphans();
}

Operation* Mailbox::TakeReceiveFor(Peer& source, const MatchKey& key) {
  if (source.matches_plainly()) {
    Operation* receive = matcher_.TakeReceive(key);
    if (receive != nullptr) LeavePeer(receive);
    return receive;
  }
  while (Operation* receive = matcher_.FindReceive(key)) {
    if (source.closed_here && receive->order > source.last_receive) break;
    matcher_.RemoveReceive(receive);
    LeavePeer(receive);
    const Losses::Query query = {
        .key = receive->key, .ignore = receive->ignore, .would_skip = true};
    const Loss* loss = source.losses.Find(query);
    if (loss == nullptr) return receive;
    TellOfLoss(receive, {&source, loss, query});
  }
  return nullptr;
}

void Mailbox::DeliverKept(Operation* receive, Unexpected* message) {
  Peer& source = *message->peer;
  Channel* channel =
      message->connection == source.connections ? source.channel : nullptr;
  if (message->flow != kMessages) {
    DeliverCookie(core_.operations, receive, source, channel, message->cookie);
  } else if (message->form == Unexpected::Form::kLoss) {
    NoteMatch(receive, source, message->key.tag, 0);
    core_.operations.Conclude(receive, std::move(message->loss),
                              Outcome::kFailed);
  } else {
    const char* kept = message->payload.empty() ? "" : message->payload.data();
    Deliver(core_.operations, receive, source,
            {message->key.tag, message->length,
             message->form == Unexpected::Form::kRts ? nullptr : kept,
             message->rts_id, channel});
  }
  backlog_.Free(message);
}

void Mailbox::Arrive(Peer& source, uint32_t matching_context,
                     const Arrival& arrival) {
  const MatchKey key = {arrival.tag, source.id, matching_context};
  Channel* const channel = arrival.channel;
  const bool is_rts = arrival.payload == nullptr;
  assert(!is_rts || channel != nullptr);
  if (is_rts && !channel->running()) {
    return AddLoss(source, {.tag = key.tag, .context = key.context});
  }
  Operation* receive = TakeReceiveFor(source, key);
  if (receive != nullptr || source.closed_here) {
    if (channel != nullptr) channel->ReturnCredit(kMessages);
    if (receive != nullptr) Deliver(core_.operations, receive, source, arrival);
    return;
  }
  Unexpected* message = backlog_.New(
      source, kMessages, {arrival.payload, is_rts ? 0 : arrival.length});
  message->key = key;
  message->length = arrival.length;
  if (is_rts) message->form = Unexpected::Form::kRts;
  message->rts_id = arrival.rts_id;
  backlog_.Keep(message, channel);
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

// Delivers the leading messages that each have a receive with room and with no
// extras. A context that takes eager payloads has none into GPU memory.
template <typename Table>
inline size_t Mailbox::DeliverRun(Table& receives, Channel& channel,
                                  const char* messages, size_t stride,
                                  size_t count) {
  Operations& operations = core_.operations;
  const EndpointId source = channel.peer().id;
  const size_t overhead = sizeof(Header) + channel.terms().trailer_bytes;
  size_t bytes = 0;
  size_t left = count;
  for (; left > 0; --left, messages += stride) {
    const EagerMessage message(messages, stride, overhead);
    if (message.context > UINT16_MAX) [[unlikely]] {
      break;
    }
    Operation* const receive =
        receives.TakeFirst({message.tag, source, message.context},
                           [length = message.length](const Operation& first) {
                             return first.size >= length && !first.uses_extras;
                           });
    if (receive == nullptr) break;
    LeavePeer(receive);
    receive->result.source = source;
    receive->result.tag = message.tag;
    receive->result.length = message.length;
    bytes += message.length;
    // Its callback runs later.
    operations.ReportUncounted(receive);
    Copy(receive->data, message.payload, message.length);
  }
  const size_t taken = count - left;
  channel.counters().bytes_received.Add(static_cast<int64_t>(bytes));
  channel.counters().operations_done.Add(static_cast<int64_t>(taken));
  return taken;
}

void Mailbox::OnEager(Channel& channel, const char* messages, size_t stride,
                      size_t count) {
  assert(count <= UINT16_MAX);
  Peer& source = channel.peer();
  source.received.seen[kMessages] += count;
  size_t taken = 0;
  if (source.matches_plainly() && longest_eager_payload_ != 0) [[likely]] {
    taken = matcher_.WithSoleTable([&](auto& receives) {
      return DeliverRun(receives, channel, messages, stride, count);
    });
  }
  channel.ReturnCredit(kMessages, static_cast<uint16_t>(taken));
  if (taken != count) [[unlikely]] {
    ArriveEach(channel, messages + taken * stride, stride, count - taken);
  }
}

void Mailbox::ArriveEach(Channel& channel, const char* messages, size_t stride,
                         size_t count) {
  const size_t overhead = sizeof(Header) + channel.terms().trailer_bytes;
  for (; count > 0; --count, messages += stride) {
    const EagerMessage message(messages, stride, overhead);
    if (!Takes(channel, message.context, message.length)) return;
    Arrive(channel.peer(), message.context,
           {message.tag, message.length, message.payload, 0, &channel});
  }
}

void Mailbox::OnMessage(Channel& channel, const Header& header,
                        absl::string_view body) {
  ++channel.peer().received.seen[kMessages];
  if (header.kind == WireKind::kActive) {
    return active_.OnMessage(channel, header.tag, body);
  }
  if (body.size() < sizeof(RtsBody)) return channel.Reject("a short RTS");
  const auto rts = FieldAt<RtsBody>(body.data(), 0);
  body.remove_prefix(sizeof rts);
  const bool eager = header.kind == WireKind::kSyncEager;
  if (body.size() != (eager ? rts.length : 0)) {
    return channel.Reject("an RTS of the wrong length");
  }
  if (!Takes(channel, header.matching_context, body.size())) return;
  Arrive(channel.peer(), header.matching_context,
         {header.tag, rts.length, eager ? body.data() : nullptr, rts.id,
          &channel});
}

void Mailbox::OnCookie(Channel& channel, Flow flow, uint32_t cookie) {
  Peer& source = channel.peer();
  ++source.received.seen[flow];
  const MatchKey key = CookieKey(source, flow);
  Operation* receive = TakeReceiveFor(source, key);
  if (receive != nullptr || source.closed_here) {
    channel.ReturnCredit(flow);
    if (receive != nullptr)
      DeliverCookie(core_.operations, receive, source, &channel, cookie);
    return;
  }
  Unexpected* message = backlog_.New(source, flow, {});
  message->key = key;
  message->cookie = cookie;
  backlog_.Keep(message, &channel);
}

void Mailbox::PostToSelf(Peer& self, const MatchKey& key,
                         absl::string_view payload, Operation* waiter) {
  if (waiter != nullptr) waiter->stage = Operation::Stage::kAwaitingCts;
  Arrive(self, key.context,
         {key.tag, payload.size(), payload.empty() ? "" : payload.data(),
          waiter != nullptr ? waiter->id : 0, nullptr});
}

bool Mailbox::HasRoomFor(const Peer& self, const MatchKey* key) const {
  return self.unexpected_bytes[kMessages] <=
             core_.options.max_unexpected_bytes ||
         (key != nullptr && matcher_.FindReceive(*key) != nullptr);
}

}  // namespace faultline::internal
