// One-sided operations, signals and flushes. Each is as Endpoint describes it.
#ifndef FAULTLINE_TRANSPORT_RMA_RMA_H_
#define FAULTLINE_TRANSPORT_RMA_RMA_H_

#include <infiniband/verbs.h>

#include <cstdint>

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

// Where a request goes.
struct Aimed {
  Channel* channel;
  uint64_t address;
  uint32_t rkey;
};

// Whether `length` bytes at `target` can be reached now.
inline bool Reach(Peer& peer, RemoteTarget target, size_t length, int access,
                  Aimed& aimed) {
  aimed.channel = peer.sending;
  if (aimed.channel == nullptr) return false;
  const Parameters& theirs = aimed.channel->peer_parameters();
  return theirs.windows[kOneSided] != 0 &&
         MemoryRegistry::Locate(target.key, theirs.domain, target.offset,
                                length, access, aimed.address, aimed.rkey) &&
         aimed.channel->lane(kOneSided).sends.HasRoom();
}

// Writes a few bytes that nobody waits for by the short way, if it can.
inline bool TryInjectPut(Core& core, Peer& peer, const ConstBuffer& data,
                         RemoteTarget target, const Callback& done,
                         const OperationOptions& options) {
  Aimed aimed;
  if (!IsFireAndForget(done, options) || !core.memory.AllowsCopyFrom(data) ||
      !Reach(peer, target, data.size(), IBV_ACCESS_REMOTE_WRITE, aimed) ||
      !aimed.channel->InjectWrite(core.inline_request, data.data(), data.size(),
                                  aimed.address, aimed.rkey)) {
    return false;
  }
  peer.counters->bytes_sent.Add(static_cast<int64_t>(data.size()));
  return true;
}

absl::Status StartPut(Core& core, Peer& peer, const ConstBuffer& data,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options);
absl::Status StartPutAndNotify(Core& core, Peer& peer, const ConstBuffer& data,
                               RemoteTarget target, uint32_t cookie,
                               Callback&& done,
                               const OperationOptions& options);
absl::Status StartGet(Core& core, Peer& peer, const Buffer& buffer,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options);
absl::Status StartAtomic(Core& core, Peer& peer, const AtomicRequest& atomic,
                         RemoteTarget target, Callback&& done,
                         const OperationOptions& options);
absl::Status StartSignal(Core& core, Peer& peer, uint32_t cookie,
                         Callback&& done, const OperationOptions& options);
// Of every endpoint if `peer` has id 0.
absl::Status StartFlush(Core& core, Peer& peer, Callback&& done,
                        const OperationOptions& options);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_RMA_RMA_H_
