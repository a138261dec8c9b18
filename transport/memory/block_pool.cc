#include "transport/memory/block_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

constexpr size_t kCacheLineBytes = 64;
// A pool doubles, within these bounds on a step.
constexpr size_t kSmallestChunkBytes = size_t{16} << 10;
constexpr size_t kLargestChunkBytes = size_t{4} << 20;
// From this size, new pages cost less than writing all over a block.
constexpr size_t kBlankBlockBytes = size_t{128} << 10;

size_t RoundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

BlockPool::BlockPool(MemoryRegistry& registry, Device& device,
                     size_t block_bytes, size_t max_blocks)
    : registry_(registry),
      device_(device),
      block_bytes_(RoundUp(block_bytes, kCacheLineBytes)),
      max_blocks_(max_blocks) {}

BlockPool::~BlockPool() {
  for (Registration* chunk : chunks_) chunk->Drop();
}

absl::Status BlockPool::Refill() {
  if (has_free() || blocks_ >= max_blocks_) return absl::OkStatus();
  const size_t step = std::clamp(blocks_ * block_bytes_, kSmallestChunkBytes,
                                 kLargestChunkBytes);
  const size_t count =
      std::clamp<size_t>(step / block_bytes_, 1, max_blocks_ - blocks_);
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = RoundUp(count * block_bytes_, page);
  auto* memory = static_cast<char*>(std::aligned_alloc(page, bytes));
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes of buffers"));
  }
  // Before the registration, which pins the pages that are there then.
  const bool blank = block_bytes_ >= kBlankBlockBytes &&
                     madvise(memory, bytes, MADV_DONTNEED) == 0;
  // The size that is registered does not depend on the machine's pages.
  Registration* chunk =
      registry_.Create(memory, count * block_bytes_,
                       {.owner = std::shared_ptr<void>(memory, std::free)});
  const absl::StatusOr<ibv_mr*> region = registry_.RegionOn(*chunk, device_);
  if (!region.ok()) {
    chunk->Drop();
    return region.status();
  }
  chunks_.push_back(chunk);
  blocks_ += count;
  blank_ = blank ? count : 0;
  free_.reserve(blocks_);
  for (size_t i = count; i-- > 0;) {
    free_.push_back({memory + i * block_bytes_, (*region)->lkey});
  }
  return absl::OkStatus();
}

Block BlockPool::TakeCleared(size_t stride, size_t bytes) {
  const Block block = Take();
  if (free_.size() < blank_) {
    --blank_;
    return block;
  }
  for (size_t at = 0; at + bytes <= block_bytes_; at += stride) {
    std::memset(block.data + at, 0, bytes);
  }
  return block;
}

}  // namespace faultline::internal
