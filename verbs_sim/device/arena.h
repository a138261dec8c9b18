// The memory of a world's objects. Those of one kind lie side by side, on huge
// pages once they are many, and an address leads to its object by arithmetic.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_ARENA_H_
#define FAULTLINE_VERBS_SIM_DEVICE_ARENA_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "verbs_sim/objects/object_info.h"

namespace faultline::sim::nic {

struct Object;

inline constexpr size_t kCacheLineBytes = 64;

// Starts to load so many lines, from that of `first`. Any address is safe.
template <size_t kLines>
void Prefetch(const void* first) {
#pragma GCC unroll 16
  for (size_t i = 0; i < kLines; ++i) {
    __builtin_prefetch(static_cast<const char*>(first) + i * kCacheLineBytes);
  }
  asm volatile("");  // GCC drops a call that does nothing but prefetch.
}

class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // `bytes` must be the same for every slot of a kind.
  void* Allocate(ObjectKind kind, size_t bytes);
  void Free(ObjectKind kind, void* slot);

  // The note that is kept for the slot around `address`, or null if that is in
  // no slot. A note is null until it is set.
  Object** NoteFor(const void* address);

 private:
  struct Slab {
    char* begin;
    uint32_t bytes;
    uint32_t slot_bytes;
    std::vector<Object*> notes;
  };
  struct Pool {
    size_t slot_bytes = 0;
    size_t slots = 0;
    std::vector<void*> free;  // The last is next.
  };

  void Grow(Pool& pool);
  std::vector<Slab>::iterator SlabAfter(const void* address);

  std::array<Pool, kObjectKinds> pools_;
  std::vector<Slab> slabs_;  // By address.
};

// For std::allocate_shared. Shares the arena, since a weak pointer can keep its
// slot for longer than the fabric lasts.
template <typename T>
struct ArenaAllocator {
  using value_type = T;

  ArenaAllocator(std::shared_ptr<Arena> arena, ObjectKind kind)
      : arena(std::move(arena)), kind(kind) {}
  template <typename Other>
  explicit ArenaAllocator(const ArenaAllocator<Other>& other)
      : arena(other.arena), kind(other.kind) {}

  T* allocate(size_t count) {
    return static_cast<T*>(arena->Allocate(kind, count * sizeof(T)));
  }
  void deallocate(T* slot, size_t /*count*/) { arena->Free(kind, slot); }
  bool operator==(const ArenaAllocator&) const = default;

  std::shared_ptr<Arena> arena;
  ObjectKind kind;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_ARENA_H_
