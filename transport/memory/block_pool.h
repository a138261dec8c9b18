// Registered blocks of one size on one device.
#ifndef FAULTLINE_TRANSPORT_MEMORY_BLOCK_POOL_H_
#define FAULTLINE_TRANSPORT_MEMORY_BLOCK_POOL_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "transport/device/device.h"
#include "transport/memory/registry.h"

namespace faultline::internal {

struct Block {
  char* data = nullptr;
  uint32_t lkey = 0;
};

// Grows by whole pages, which it shares with nothing else, and never shrinks.
// Its memory lasts as long as the pool, and as long as its MRs.
class BlockPool {
 public:
  BlockPool(MemoryRegistry& registry, Device& device, size_t block_bytes,
            size_t max_blocks);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  bool has_free() const { return !free_.empty(); }
  bool all_free() const { return free_.size() == blocks_; }
  void RaiseLimit(size_t blocks) { max_blocks_ += blocks; }
  void LowerLimit(size_t blocks) { max_blocks_ -= blocks; }
  // Makes has_free() true, unless the pool is at its limit.
  absl::Status Refill();

  // Needs has_free().
  Block Take() {
    const Block block = free_.back();
    free_.pop_back();
    return block;
  }
  // The same, with the first `bytes` of every `stride` zero. Leaves the pages
  // of a new block untouched if it can. For a pool on which Take is never
  // called.
  Block TakeCleared(size_t stride, size_t bytes);
  // No NIC may be able to reach the block.
  void Give(Block block) { free_.push_back(block); }

 private:
  MemoryRegistry& registry_;
  Device& device_;
  size_t block_bytes_;
  size_t max_blocks_;
  size_t blocks_ = 0;
  std::vector<Block> free_;
  size_t blank_ = 0;  // So many at the bottom of `free_` are all zero.
  std::vector<Registration*> chunks_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MEMORY_BLOCK_POOL_H_
