#include "transport/endpoint.h"

#include <cstddef>
#include <utility>

#include "transport/engine/engine.h"
#include "transport/messaging/send.h"
#include "transport/rma/rma.h"

namespace faultline {
namespace {

using internal::Engine;
using internal::Peer;

// Null if nothing can be done on the endpoint.
inline Engine* EngineOf(const std::shared_ptr<Peer>& peer) {
  Engine* engine = peer != nullptr ? *peer->engine : nullptr;
  return engine != nullptr && !engine->inherited() ? engine : nullptr;
}

// Why not.
[[gnu::cold, gnu::noinline]] absl::Status Unusable(
    const std::shared_ptr<Peer>& peer) {
  if (peer != nullptr && *peer->engine != nullptr) {
    return Engine::InheritedError();
  }
  return absl::FailedPreconditionError(peer == nullptr
                                           ? "there is no such endpoint"
                                           : "the endpoint's context has gone");
}

absl::Status Atomic(const std::shared_ptr<Peer>& peer,
                    const internal::AtomicRequest& atomic,
                    internal::RemoteTarget target, Callback&& done,
                    const OperationOptions& options) {
  Engine* engine = EngineOf(peer);
  if (engine == nullptr) return Unusable(peer);
  return StartAtomic(engine->core(), *peer, atomic, target, std::move(done),
                     options);
}

absl::Status FetchNeedsCallback() {
  return absl::InvalidArgumentError("an atomic that fetches needs a callback");
}

}  // namespace

Endpoint::Endpoint() = default;

bool Endpoint::TryInject(uint64_t tag, const ConstBuffer& data,
                         const OperationOptions& options) {
  return peer_ != nullptr && TryInjectTagged(*peer_, tag, data, options);
}

bool Endpoint::TrySend(uint64_t tag, const ConstBuffer& data, Callback& done,
                       const OperationOptions& options) {
  return peer_ != nullptr && TrySendTagged(*peer_, tag, data, done, options);
}

absl::Status Endpoint::StartSend(uint64_t tag, const ConstBuffer& data,
                                 Callback&& done,
                                 const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return SendTagged(engine->core(), engine->mailbox(), *peer_, tag, data,
                    std::move(done), options);
}

absl::Status Endpoint::SendGather(uint64_t tag,
                                  absl::Span<const ConstBuffer> pieces,
                                  Callback&& done,
                                  const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return SendPieces(engine->core(), engine->mailbox(), *peer_, tag, pieces,
                    std::move(done), options);
}

absl::Status Endpoint::SendActive(uint8_t handler, const ConstBuffer& data,
                                  Callback&& done,
                                  const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return SendToHandler(engine->core(), engine->mailbox(), *peer_, handler, data,
                       std::move(done), options);
}

ReceiveId Endpoint::TryReceive(uint64_t tag, const Buffer& buffer,
                               Callback& done,
                               const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return {};
  return engine->mailbox().TryReceive(peer_.get(), tag, buffer, done, options);
}

absl::StatusOr<ReceiveId> Endpoint::StartReceive(
    uint64_t tag, const Buffer& buffer, Callback&& done,
    const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return engine->mailbox().Receive(*peer_, tag, buffer, std::move(done),
                                   options);
}

Completion Endpoint::SendAndWait(uint64_t tag, const ConstBuffer& data,
                                 const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return {Unusable(peer_), Outcome::kFailed};
  return engine->Await(
      [&](Callback&& done) {
        return Send(tag, data, std::move(done), options);
      },
      options.timeout.value_or(absl::InfiniteDuration()));
}

Completion Endpoint::ReceiveAndWait(uint64_t tag, const Buffer& buffer,
                                    const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return {Unusable(peer_), Outcome::kFailed};
  return engine->Await(
      [&](Callback&& done) {
        return Receive(tag, buffer, std::move(done), options).status();
      },
      absl::InfiniteDuration());
}

bool Endpoint::TryInjectPut(const ConstBuffer& data, const RemoteKey& key,
                            uint64_t offset, const OperationOptions& options) {
  return peer_ != nullptr &&
         internal::TryInjectPut(*peer_, data, {key, offset}, options);
}

bool Endpoint::TryPut(const ConstBuffer& data, const RemoteKey& key,
                      uint64_t offset, Callback& done,
                      const OperationOptions& options) {
  return peer_ != nullptr &&
         internal::TryPutInPlace(*peer_, data, {key, offset}, done, options);
}

absl::Status Endpoint::StartPut(const ConstBuffer& data, const RemoteKey& key,
                                uint64_t offset, Callback&& done,
                                const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return internal::StartPut(engine->core(), *peer_, data, {key, offset},
                            std::move(done), options);
}

absl::Status Endpoint::PutAndNotify(const ConstBuffer& data,
                                    const RemoteKey& key, uint64_t offset,
                                    uint32_t cookie, Callback&& done,
                                    const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return StartPutAndNotify(engine->core(), *peer_, data, {key, offset}, cookie,
                           std::move(done), options);
}

absl::Status Endpoint::Get(const Buffer& buffer, const RemoteKey& key,
                           uint64_t offset, Callback&& done,
                           const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return StartGet(engine->core(), *peer_, buffer, {key, offset},
                  std::move(done), options);
}

absl::StatusOr<ReceiveId> Endpoint::ExpectNotification(
    uint32_t cookie, Callback&& done, const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return engine->mailbox().ExpectCookie(*peer_, internal::kOneSided, cookie,
                                        std::move(done), options);
}

absl::Status Endpoint::PutBatch(absl::Span<const PutPiece> pieces,
                                Callback&& done, const BatchOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return engine->rails().Start(
      *peer_, internal::Batch::Of(engine->core(), pieces, options),
      std::move(done), options);
}

absl::Status Endpoint::GetBatch(absl::Span<const GetPiece> pieces,
                                Callback&& done, const BatchOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return engine->rails().Start(
      *peer_, internal::Batch::Of(engine->core(), pieces, options),
      std::move(done), options);
}

void Endpoint::WhenRoom(std::function<void()> function) {
  if (!function) return;
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return function();
  engine->WhenRoom(peer_, std::move(function));
}

std::vector<RailInfo> Endpoint::rails() const {
  Engine* engine = EngineOf(peer_);
  return engine == nullptr ? std::vector<RailInfo>()
                           : engine->rails().Describe(peer_->id);
}

absl::Status Endpoint::Signal(uint32_t cookie, Callback&& done,
                              const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return StartSignal(engine->core(), *peer_, cookie, std::move(done), options);
}

absl::StatusOr<ReceiveId> Endpoint::ExpectSignal(
    uint32_t cookie, Callback&& done, const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return engine->mailbox().ExpectCookie(*peer_, internal::kSignals, cookie,
                                        std::move(done), options);
}

absl::Status Endpoint::Add(const RemoteKey& key, uint64_t offset,
                           uint64_t amount, Callback&& done,
                           const OperationOptions& options) {
  return Atomic(peer_, {IBV_WR_ATOMIC_FETCH_AND_ADD, amount, 0}, {key, offset},
                std::move(done), options);
}

absl::Status Endpoint::FetchAdd(const RemoteKey& key, uint64_t offset,
                                uint64_t amount, Callback&& done,
                                const OperationOptions& options) {
  if (!done) return FetchNeedsCallback();
  return Add(key, offset, amount, std::move(done), options);
}

absl::Status Endpoint::CompareSwap(const RemoteKey& key, uint64_t offset,
                                   uint64_t expected, uint64_t desired,
                                   Callback&& done,
                                   const OperationOptions& options) {
  if (!done) return FetchNeedsCallback();
  return Atomic(peer_, {IBV_WR_ATOMIC_CMP_AND_SWP, expected, desired},
                {key, offset}, std::move(done), options);
}

absl::Status Endpoint::Flush(Callback&& done, const OperationOptions& options) {
  Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return Unusable(peer_);
  return StartFlush(engine->core(), *peer_, std::move(done), options);
}

void Endpoint::Close(std::optional<absl::Duration> timeout) {
  if (Engine* engine = EngineOf(peer_)) engine->CloseEndpoint(*peer_, timeout);
}

void Endpoint::Close(std::optional<absl::Duration> timeout,
                     std::function<void(const absl::Status&)> done) {
  if (!done) return Close(timeout);
  if (Engine* engine = EngineOf(peer_)) {
    return engine->CloseEndpoint(*peer_, timeout, std::move(done));
  }
  const bool fenced =
      peer_ != nullptr && *peer_->engine == nullptr && peer_->unfenced == 0;
  done(fenced ? absl::OkStatus() : Unusable(peer_));
}

EndpointId Endpoint::id() const { return peer_ ? peer_->id : EndpointId{}; }

const EndpointInfo& Endpoint::info() const {
  static const auto* const kNone =
      new EndpointInfo{.state = EndpointState::kClosed};
  return peer_ ? peer_->info : *kNone;
}

std::shared_ptr<const EndpointCounters> Endpoint::counters() const {
  return peer_ ? peer_->counters : nullptr;
}

size_t Endpoint::inject_limit() const {
  const Engine* engine = EngineOf(peer_);
  if (engine == nullptr) return 0;
  if (peer_->is_self) return SIZE_MAX;
  return peer_->sending != nullptr ? peer_->sending->terms().eager_limit : 0;
}

}  // namespace faultline
