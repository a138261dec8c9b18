// One-sided operations, signals and flushes. Each is as Endpoint describes it.
#ifndef FAULTLINE_TRANSPORT_RMA_RMA_H_
#define FAULTLINE_TRANSPORT_RMA_RMA_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "transport/channel/core.h"
#include "transport/memory.h"
#include "transport/operation.h"

namespace faultline::internal {

struct RemoteTarget {
  const RemoteKey& key;
  uint64_t offset;
};

struct AtomicRequest {
  ibv_wr_opcode opcode;
  uint64_t compare_or_add;
  uint64_t swap;
};

// Writes a few bytes that nobody waits for by the fast path, if it can.
[[gnu::always_inline]] inline bool TryInjectPut(
    Peer& peer, const ConstBuffer& data, RemoteTarget target,
    const OperationOptions& options) {
  Channel* channel = peer.sending;
  if (channel == nullptr || !ArePlain(options)) return false;
  ContextCore& core = channel->core();
  uint64_t address;
  uint32_t rkey;
  if (core.inherited() || !channel->sender().CanInjectWrite(data.size()) ||
      !core.memory.AllowsCopyFrom(data) ||
      !MemoryRegistry::Locate(
          target.key, channel->terms().peer.domain, target.offset, data.size(),
          IBV_ACCESS_REMOTE_WRITE, address, rkey)) [[unlikely]] {
    return false;
  }
  channel->sender().InjectWrite(core.inline_write, data.data(), data.size(),
                                address, rkey);
  return true;
}

// The same for a slice of a Region, which goes from where it is.
[[gnu::always_inline]] inline bool TryPutInPlace(
    Peer& peer, const ConstBuffer& data, RemoteTarget target, Callback& done,
    const OperationOptions& options) {
  Channel* channel = peer.sending;
  const Registration* source = MemoryRegistry::Of(data);
  if (channel == nullptr || source == nullptr || !ArePlain(options))
    return false;
  ContextCore& core = channel->core();
  const ibv_mr* region =
      channel->sender().RegionToWriteFrom(*source, data.size());
  uint64_t address;
  uint32_t rkey;
  if (region == nullptr || core.inherited() || !done ||
      !core.operations.has_free() ||
      !core.memory.Allows(data, /*writing=*/false) ||
      !MemoryRegistry::Locate(
          target.key, channel->terms().peer.domain, target.offset, data.size(),
          IBV_ACCESS_REMOTE_WRITE, address, rkey)) [[unlikely]] {
    return false;
  }
  Operation* put = core.operations.New();
  put->UseInPlace(data);
  Operations::Accept(*put, std::move(done), channel->counters());
  channel->sender().WriteInPlace(put, source->KeyIn(*region), address, rkey);
  return true;
}

absl::Status StartPut(ContextCore& core, Peer& peer, const ConstBuffer& data,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options);
absl::Status StartPutAndNotify(ContextCore& core, Peer& peer,
                               const ConstBuffer& data, RemoteTarget target,
                               uint32_t cookie, Callback&& done,
                               const OperationOptions& options);
absl::Status StartGet(ContextCore& core, Peer& peer, const Buffer& buffer,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options);
absl::Status StartAtomic(ContextCore& core, Peer& peer,
                         const AtomicRequest& atomic, RemoteTarget target,
                         Callback&& done, const OperationOptions& options);
absl::Status StartSignal(ContextCore& core, Peer& peer, uint32_t cookie,
                         Callback&& done, const OperationOptions& options);
// Of every endpoint if `peer` has id 0.
absl::Status StartFlush(ContextCore& core, Peer& peer, Callback&& done,
                        const OperationOptions& options);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_RMA_RMA_H_
