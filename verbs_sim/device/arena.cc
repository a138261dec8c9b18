#include "verbs_sim/device/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>
#include <vector>

#include "absl/base/config.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(begin, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(begin, bytes)
#endif

namespace faultline::sim::nic {
namespace {

constexpr size_t kFirstSlots = 2;
constexpr size_t kHugePageBytes = size_t{2} << 20;

std::align_val_t SlabAlignment(size_t bytes) {
  return std::align_val_t{bytes == kHugePageBytes ? kHugePageBytes
                                                  : kCacheLineBytes};
}

}  // namespace

Arena::~Arena() {
  for (const Slab& slab : slabs_) {
    ASAN_UNPOISON_MEMORY_REGION(slab.begin, slab.bytes);
    operator delete(slab.begin, SlabAlignment(slab.bytes));
  }
}

void* Arena::Allocate(ObjectKind kind, size_t bytes) {
  Pool& pool = pools_[static_cast<size_t>(kind)];
  if (pool.free.empty()) {
    // An odd number of lines spreads each field over all of a cache's sets.
    const size_t lines = (bytes + kCacheLineBytes - 1) / kCacheLineBytes | 1;
    pool.slot_bytes = lines * kCacheLineBytes;
    Grow(pool);
  }
  void* const slot = pool.free.back();
  pool.free.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(slot, bytes);
  return slot;
}

void Arena::Free(ObjectKind kind, void* slot) {
  Pool& pool = pools_[static_cast<size_t>(kind)];
  ASAN_POISON_MEMORY_REGION(slot, pool.slot_bytes);
  pool.free.push_back(slot);
}

// Doubles the pool, by at most one huge page.
void Arena::Grow(Pool& pool) {
  const size_t bytes = std::min(
      std::max(pool.slots, kFirstSlots) * pool.slot_bytes, kHugePageBytes);
  char* const begin =
      static_cast<char*>(operator new(bytes, SlabAlignment(bytes)));
  if (bytes == kHugePageBytes) {
    const int saved_errno = errno;
    madvise(begin, bytes, MADV_HUGEPAGE);  // A refusal costs only speed.
    errno = saved_errno;
  }
  ASAN_POISON_MEMORY_REGION(begin, bytes);
  const size_t slots = bytes / pool.slot_bytes;
  pool.slots += slots;
  pool.free.reserve(slots);
  for (size_t i = slots; i-- > 0;) {
    pool.free.push_back(begin + i * pool.slot_bytes);
  }
  // One more note, for what is left over at the end.
  slabs_.insert(SlabAfter(begin), {begin, static_cast<uint32_t>(bytes),
                                   static_cast<uint32_t>(pool.slot_bytes),
                                   std::vector<Object*>(slots + 1)});
}

std::vector<Arena::Slab>::iterator Arena::SlabAfter(const void* address) {
  return std::partition_point(
      slabs_.begin(), slabs_.end(), [address](const Slab& slab) {
        return !std::less<const void*>()(address, slab.begin);
      });
}

Object** Arena::NoteFor(const void* address) {
  const auto after = SlabAfter(address);
  if (after == slabs_.begin()) return nullptr;
  Slab& slab = after[-1];
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) -
                           reinterpret_cast<uintptr_t>(slab.begin);
  if (offset >= slab.bytes) return nullptr;
  return &slab.notes[static_cast<uint32_t>(offset) / slab.slot_bytes];
}

}  // namespace faultline::sim::nic
