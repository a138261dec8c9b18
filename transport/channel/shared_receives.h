// An SRQ with its buffers.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_SHARED_RECEIVES_H_
#define FAULTLINE_TRANSPORT_CHANNEL_SHARED_RECEIVES_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "transport/channel/layout.h"
#include "transport/channel/wire.h"
#include "transport/channel/work_id.h"
#include "transport/device/device.h"
#include "transport/memory/block_pool.h"
#include "transport/memory/registry.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// Receives are posted in chains of up to this many.
inline constexpr int kReceiveChain = 32;

// Posts the `count` receives at `chain`, each of which points at the next.
// Returns how many went in, with the errno in `error`.
template <typename Request, typename Post>
int PostReceiveChain(Request* chain, int count, int& error, Post post) {
  ibv_recv_wr* const rest = std::exchange(chain[count - 1].next, nullptr);
  ibv_recv_wr* refused = chain;
  error = post(chain, &refused);
  chain[count - 1].next = rest;
  if (error == 0) return count;
  return static_cast<int>(static_cast<Request*>(refused) - chain);
}

// Whether a post that failed so may work later.
bool IsBackPressure(int error);

class Lane;

// A buffer is posted again only when its completion has come, or when the QP
// whose message has landed in it is gone. Nothing else shows that no QP has it.
class SharedReceives {
 public:
  // `postings` counts every post to the device's SRQs, so that no two have one
  // wr_id. It must outlive this.
  SharedReceives(Verbs& verbs, MemoryRegistry& registry, Device& device,
                 const LaneShape& shape, int depth, uint64_t& postings);
  // Makes the SRQ on that device, and fills it. Call it first.
  absl::Status Open(Device& device);

  // Which lane's SRQ a completion claims to be from.
  static int LaneOf(WorkId id) { return id.sequence() % kLaneModulus; }

  const SharedHandle<ibv_srq>& srq() const { return srq_; }

  // The buffer that `id` names, which stays as it is until the next Replenish.
  // Null unless that very post is outstanding.
  const char* Take(WorkId id);
  bool wants_replenishing() const { return idle_.size() >= batch_; }
  absl::Status Replenish();

  // The bytes of a message whose completion is lost are still in its buffer.
  // Notes each header that has landed with no completion so far, which the NIC
  // may still be writing.
  void NoteLanded();
  bool HasLanded(uint32_t epoch, uint16_t sequence) const;
  // The posted buffers in which a connection's messages have landed.
  std::vector<const char*> LandedFor(uint32_t epoch) const;
  // Takes back the buffers in which a connection's messages have landed, once
  // its QP is gone.
  void ReclaimLanded(uint32_t epoch);

  // The lanes that take receives from it. A completion names one by its QP's
  // number, which may be an earlier QP's, and a message by its epoch.
  absl::flat_hash_map<uint32_t, Lane*> lanes_by_qp;
  absl::flat_hash_map<uint32_t, Lane*> lanes_by_epoch;
  // How many connections use it, and whether one of them has failed.
  int users = 0;
  bool saw_failure = false;

 private:
  static constexpr int kLaneModulus = 8;

  struct Slot {
    uint64_t id = 0;  // 0 while it is not posted.
    uint64_t posting = 0;
  };

  char* BufferOf(uint32_t slot) const {
    return block_.data + size_t{slot} * buffer_bytes_;
  }

  // Has a length of 0 unless the slot is posted and something has landed.
  Header LandedIn(uint32_t slot) const;

  Verbs& verbs_;
  int lane_;
  uint32_t buffer_bytes_;
  size_t batch_;
  uint64_t& postings_;
  BlockPool pool_;
  Block block_;
  SharedHandle<ibv_srq> srq_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> idle_;
  // Epochs and sequences, sorted.
  std::vector<std::pair<uint32_t, uint16_t>> landed_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_SHARED_RECEIVES_H_
