// The operations towards one peer.
#ifndef FAULTLINE_TRANSPORT_ENDPOINT_H_
#define FAULTLINE_TRANSPORT_ENDPOINT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "batch.h"
#include "counters.h"
#include "health.h"
#include "memory.h"
#include "operation.h"
#include "peer.h"

namespace faultline {
namespace internal {
struct Peer;
}  // namespace internal

// A copyable handle, for the context's owner only. Dropping it closes nothing.
// It may outlive its connection and its context; operations are then refused.
//
// Buffers belong to the transport until they are released (see operation.h).
// A send or put with a null callback is *injected* instead: its payload, at
// most inject_limit() bytes of host memory, is copied before the call returns,
// and Flush tells how it went.
class Endpoint {
 public:
  // No endpoint: every operation is refused.
  Endpoint();

  // A tagged message. Done means that the peer's NIC has it. Messages from one
  // endpoint match in the order that they were sent.
  absl::Status Send(uint64_t tag, const ConstBuffer& data, Callback&& done,
                    const OperationOptions& options = kDefaultOptions);
  absl::Status Send(uint64_t tag, const ConstBuffer& data, std::nullptr_t,
                    const OperationOptions& options = kDefaultOptions);
  // Takes the first message from this peer with that tag.
  absl::StatusOr<ReceiveId> Receive(
      uint64_t tag, const Buffer& buffer, Callback&& done,
      const OperationOptions& options = kDefaultOptions);
  // Done means that the bytes are in the peer's region, from `offset` on.
  absl::Status Put(const ConstBuffer& data, const RemoteKey& key,
                   uint64_t offset, Callback&& done,
                   const OperationOptions& options = kDefaultOptions);
  absl::Status Put(const ConstBuffer& data, const RemoteKey& key,
                   uint64_t offset, std::nullptr_t,
                   const OperationOptions& options = kDefaultOptions);
  absl::Status Get(const Buffer& buffer, const RemoteKey& key, uint64_t offset,
                   Callback&& done,
                   const OperationOptions& options = kDefaultOptions);
  // Finishes outstanding work and says goodbye, for up to `timeout` or the
  // context's close_timeout; zero is abrupt. Does not block. Drops the peer's
  // messages that no receive has matched.
  void Close(std::optional<absl::Duration> timeout = std::nullopt);

  // The same, also for an endpoint that has ended. `done` gets OK once none of
  // its QPs can take a request, so that the peer can reach no memory through
  // it. Before that it may get one error, if a QP will not stop or the context
  // closes first. If the endpoint was still open, the peer's cannot reconnect.
  void Close(std::optional<absl::Duration> timeout,
             std::function<void(const absl::Status&)> done);

  // Blocking forms, which make progress until the result. Not for callbacks.
  Completion SendAndWait(uint64_t tag, const ConstBuffer& data,
                         const OperationOptions& options = kDefaultOptions);
  Completion ReceiveAndWait(uint64_t tag, const Buffer& buffer,
                            const OperationOptions& options = kDefaultOptions);

  // One message from several pieces.
  absl::Status SendGather(uint64_t tag, absl::Span<const ConstBuffer> pieces,
                          Callback&& done,
                          const OperationOptions& options = kDefaultOptions);
  // At most inject_limit() bytes, for the peer's handler of that number.
  absl::Status SendActive(uint8_t handler, const ConstBuffer& data,
                          Callback&& done,
                          const OperationOptions& options = kDefaultOptions);

  // Any number of pieces, with one result. They wait inside for room or for a
  // connection, so there is no "try again". They go over all rails, in no
  // order, and go again if a connection fails and the endpoint lasts.
  absl::Status PutBatch(absl::Span<const PutPiece> pieces, Callback&& done,
                        const BatchOptions& options = {});
  absl::Status GetBatch(absl::Span<const GetPiece> pieces, Callback&& done,
                        const BatchOptions& options = {});

  // After a "try again": calls `function` once, inside progress, when trying
  // again is worth while. That includes the endpoint's end.
  void WhenRoom(std::function<void()> function);

  // A put that then completes the peer's oldest ExpectNotification.
  absl::Status PutAndNotify(const ConstBuffer& data, const RemoteKey& key,
                            uint64_t offset, uint32_t cookie, Callback&& done,
                            const OperationOptions& options = kDefaultOptions);
  // Takes the peer's next notification. If that has another cookie, this fails
  // with kDataLoss, and so does the connection.
  absl::StatusOr<ReceiveId> ExpectNotification(
      uint32_t cookie, Callback&& done,
      const OperationOptions& options = kDefaultOptions);
  // The same with no data, on the barrier lane.
  absl::Status Signal(uint32_t cookie, Callback&& done,
                      const OperationOptions& options = kDefaultOptions);
  absl::StatusOr<ReceiveId> ExpectSignal(
      uint32_t cookie, Callback&& done,
      const OperationOptions& options = kDefaultOptions);

  // Atomics on an aligned 64-bit word. Add may have a null callback.
  absl::Status Add(const RemoteKey& key, uint64_t offset, uint64_t amount,
                   Callback&& done,
                   const OperationOptions& options = kDefaultOptions);
  absl::Status FetchAdd(const RemoteKey& key, uint64_t offset, uint64_t amount,
                        Callback&& done,
                        const OperationOptions& options = kDefaultOptions);
  absl::Status CompareSwap(const RemoteKey& key, uint64_t offset,
                           uint64_t expected, uint64_t desired, Callback&& done,
                           const OperationOptions& options = kDefaultOptions);

  // Done when every earlier one-sided operation, batch, signal, and eager or
  // injected message has reached the peer. Fails if one that was injected may
  // have been lost.
  absl::Status Flush(Callback&& done,
                     const OperationOptions& options = kDefaultOptions);

  EndpointId id() const;
  const EndpointInfo& info() const;
  // Those that are up. Empty for an endpoint that has only its own connection.
  std::vector<RailInfo> rails() const;
  // Any thread may read them. Null for no endpoint.
  std::shared_ptr<const EndpointCounters> counters() const;
  // The largest eager message. 0 unless the endpoint is ready.
  size_t inject_limit() const;

 private:
  friend class Context;

  explicit Endpoint(std::shared_ptr<internal::Peer> peer)
      : peer_(std::move(peer)) {}

  // A Try is the fast path of a call, for the usual case. It does all or
  // nothing, and leaves every error to the Start that follows. They are joined
  // in the caller, so that a Try need keep no arguments and make no status.
  bool TryInject(uint64_t tag, const ConstBuffer& data,
                 const OperationOptions& options);
  bool TryInjectPut(const ConstBuffer& data, const RemoteKey& key,
                    uint64_t offset, const OperationOptions& options);
  bool TrySend(uint64_t tag, const ConstBuffer& data, Callback& done,
               const OperationOptions& options);
  bool TryPut(const ConstBuffer& data, const RemoteKey& key, uint64_t offset,
              Callback& done, const OperationOptions& options);
  absl::Status StartSend(uint64_t tag, const ConstBuffer& data, Callback&& done,
                         const OperationOptions& options);
  absl::Status StartPut(const ConstBuffer& data, const RemoteKey& key,
                        uint64_t offset, Callback&& done,
                        const OperationOptions& options);
  // ReceiveId{} for nothing.
  ReceiveId TryReceive(uint64_t tag, const Buffer& buffer, Callback& done,
                       const OperationOptions& options);
  absl::StatusOr<ReceiveId> StartReceive(uint64_t tag, const Buffer& buffer,
                                         Callback&& done,
                                         const OperationOptions& options);

  std::shared_ptr<internal::Peer> peer_;
};

inline absl::Status Endpoint::Send(uint64_t tag, const ConstBuffer& data,
                                   Callback&& done,
                                   const OperationOptions& options) {
  if (!done) return Send(tag, data, nullptr, options);
  if (TrySend(tag, data, done, options)) return absl::OkStatus();
  return StartSend(tag, data, std::move(done), options);
}

inline absl::Status Endpoint::Send(uint64_t tag, const ConstBuffer& data,
                                   std::nullptr_t,
                                   const OperationOptions& options) {
  if (TryInject(tag, data, options)) return absl::OkStatus();
  return StartSend(tag, data, nullptr, options);
}

inline absl::Status Endpoint::Put(const ConstBuffer& data, const RemoteKey& key,
                                  uint64_t offset, Callback&& done,
                                  const OperationOptions& options) {
  if (!done) return Put(data, key, offset, nullptr, options);
  if (TryPut(data, key, offset, done, options)) return absl::OkStatus();
  return StartPut(data, key, offset, std::move(done), options);
}

inline absl::Status Endpoint::Put(const ConstBuffer& data, const RemoteKey& key,
                                  uint64_t offset, std::nullptr_t,
                                  const OperationOptions& options) {
  if (TryInjectPut(data, key, offset, options)) return absl::OkStatus();
  return StartPut(data, key, offset, nullptr, options);
}

inline absl::StatusOr<ReceiveId> Endpoint::Receive(
    uint64_t tag, const Buffer& buffer, Callback&& done,
    const OperationOptions& options) {
  const ReceiveId id = TryReceive(tag, buffer, done, options);
  if (id != ReceiveId{}) return id;
  return StartReceive(tag, buffer, std::move(done), options);
}

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_ENDPOINT_H_
