// The receiving side of messages, notifications and signals.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_MAILBOX_H_
#define FAULTLINE_TRANSPORT_MESSAGING_MAILBOX_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/channel/core.h"
#include "transport/memory.h"
#include "transport/messaging/active_messages.h"
#include "transport/messaging/backlog.h"
#include "transport/messaging/delivery.h"
#include "transport/messaging/matcher.h"
#include "transport/messaging/predecessors.h"
#include "transport/operation.h"

namespace faultline::internal {

// What comes before its receive is copied to the backlog. For the context's
// owner only.
class Mailbox final : public Inbox {
 public:
  // `anyone` stands for every source: it has id 0, and never a connection.
  // `catch_up` is for ActiveMessages.
  Mailbox(ContextCore& core, Peer& anyone, std::function<void()> catch_up);

  absl::StatusOr<ReceiveId> Receive(Peer& source, uint64_t tag,
                                    const Buffer& buffer, Callback&& done,
                                    const OperationOptions& options);
  // The fast path to post one, from anybody if `named` is null. If it returns
  // ReceiveId{}, nothing has happened.
  [[gnu::always_inline]] inline ReceiveId TryReceive(
      Peer* named, uint64_t tag, const Buffer& buffer, Callback& done,
      const OperationOptions& options);
  absl::StatusOr<ReceiveId> ExpectCookie(Peer& source, Flow flow,
                                         uint32_t cookie, Callback&& done,
                                         const OperationOptions& options);
  // Fails a receive, if it has matched nothing. Returns whether it did.
  bool Withdraw(Operation* receive, absl::Status cause);
  // `named` is the peer that `wanted` names, if that has not ended.
  std::optional<Envelope> Probe(Peer* named, const MatchKey& wanted,
                                uint64_t ignore, bool claim);
  absl::Status ReceiveClaimed(MessageId id, Buffer buffer, Callback&& done,
                              const OperationOptions& options);

  // Messages from this context to itself. There is always room for one whose
  // `key`, if given, has a receive.
  bool HasRoomFor(const Peer& self, const MatchKey* key) const;
  // If `waiter` is given, it succeeds when a receive matches.
  void PostToSelf(Peer& self, const MatchKey& key, absl::string_view payload,
                  Operation* waiter);

  ActiveMessages& active() { return active_; }
  const ActiveMessages& active() const { return active_; }
  Predecessors& predecessors() { return predecessors_; }
  // Drops what the peer has sent and no receive has taken. Only the receives
  // that wait now can take what it still sends.
  void CloseTo(Peer& peer);
  // Fails the receives that name the peer. Its messages stay, within a limit.
  void OnEnded(Peer& peer, const absl::Status& cause) override;
  // The context is closed: fails all that waits here, and drops all that is
  // kept for peers that have ended.
  void Close(const absl::Status& cause);

  void OnEager(Channel& channel, const char* messages, size_t stride,
               size_t count) override;
  void OnMessage(Channel& channel, const Header& header,
                 absl::string_view body) override;
  void OnCookie(Channel& channel, Flow flow, uint32_t cookie) override;
  void OnStarted(Channel& channel) override;
  void OnConcluded(Peer& peer, const absl::Status& cause) override;

 private:
  absl::Status CheckBuffer(const Buffer& buffer, const Callback& done) const;
  // Out of line, since checking a slice takes more registers than all the rest.
  [[gnu::noinline]] ReceiveId TryReceiveIntoRegion(
      Peer* named, uint64_t tag, const Buffer& buffer, Callback& done,
      const OperationOptions& options);
  [[gnu::always_inline]] inline ReceiveId TryPost(
      Peer* named, uint64_t tag, const Buffer& buffer, Callback& done,
      const OperationOptions& options);
  [[gnu::always_inline]] inline Operation* NewReceive(const Buffer& buffer);
  [[gnu::always_inline]] inline void Post(Operation* receive, Peer& source);
  absl::StatusOr<ReceiveId> MatchOrPost(Peer& source, const MatchKey& key,
                                        const Buffer& buffer, uint32_t cookie,
                                        Callback&& done,
                                        const OperationOptions& options);
  // The receive for something that has just come, once those before it have
  // been told of any loss. Null if there is none.
  Operation* TakeReceiveFor(Peer& source, const MatchKey& key);
  void TellOfLoss(Operation* receive, const Backlog::Notice& notice);
  void AddLoss(Peer& source, Loss loss);
  // These two are for OnEager.
  template <typename Table>
  [[gnu::always_inline]] inline size_t DeliverRun(Table& receives,
                                                  Channel& channel,
                                                  const char* messages,
                                                  size_t stride, size_t count);
  [[gnu::noinline]] void ArriveEach(Channel& channel, const char* messages,
                                    size_t stride, size_t count);
  void DeliverKept(Operation* receive, Unexpected* message);
  [[gnu::noinline]] void Arrive(Peer& source, uint32_t matching_context,
                                const Arrival& arrival);
  // Whether a tagged message is one that a peer may send here.
  bool Takes(Channel& channel, uint32_t matching_context, size_t length) const;
  void FailReceives(Peer& peer, const absl::Status& cause);

  ContextCore& core_;
  Peer& anyone_;
  // 0 if payloads must come by rendezvous.
  const size_t longest_eager_payload_;
  Matcher matcher_;
  Backlog backlog_;
  Predecessors predecessors_;
  ActiveMessages active_;
};

inline Operation* Mailbox::NewReceive(const Buffer& buffer) {
  Registration* registration = MemoryRegistry::Of(buffer);
  Operation* receive = core_.operations.New();
  receive->harmless = true;
  receive->data = static_cast<char*>(buffer.data());
  receive->size = buffer.size();
  if (registration != nullptr) {
    receive->registration = registration;
    registration->Use();
  }
  return receive;
}

inline void Mailbox::Post(Operation* receive, Peer& source) {
  receive->stage = Operation::Stage::kUnmatched;
  if (receive->key.source != EndpointId{}) {
    receive->peer = &source;
    source.receives.PushBack(receive);
  }
  matcher_.AddReceive(receive);
}

inline ReceiveId Mailbox::TryReceive(Peer* named, uint64_t tag,
                                     const Buffer& buffer, Callback& done,
                                     const OperationOptions& options) {
  if (MemoryRegistry::IsSlice(buffer)) {
    return TryReceiveIntoRegion(named, tag, buffer, done, options);
  }
  if (buffer.data() == nullptr) return {};
  return TryPost(named, tag, {buffer.data(), buffer.size()}, done, options);
}

// `buffer` has been checked.
inline ReceiveId Mailbox::TryPost(Peer* named, uint64_t tag,
                                  const Buffer& buffer, Callback& done,
                                  const OperationOptions& options) {
  if (&options != &kDefaultOptions &&
      (options.ignore != 0 || Operations::NeedsExtras(options))) [[unlikely]] {
    return {};
  }
  Peer& source = named != nullptr ? *named : anyone_;
  if (matcher_.has_messages() || !matcher_.HasRoom(named != nullptr) ||
      !source.matches_plainly() ||
      (named == nullptr && backlog_.has_dropped()) || !done ||
      !core_.options.two_sided || !core_.operations.has_free()) [[unlikely]] {
    return {};
  }
  Operation* receive = NewReceive(buffer);
  receive->key = {tag, named != nullptr ? named->id : EndpointId{},
                  options.matching_context};
  receive->ignore = 0;
  Post(receive, source);
  Operations::Accept(*receive, std::move(done), *source.counters);
  return ReceiveId{receive->id};
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_MAILBOX_H_
