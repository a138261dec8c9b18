#include "verbs_sim/world/stack.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "transport/platform/tsan.h"
#include "verbs_sim/checks/sanitizers.h"
#include "verbs_sim/checks/valgrind_requests.h"

namespace faultline::sim {
namespace {

// A multiple of every page size, and more than most frames.
constexpr size_t kGuardBytes = size_t{64} << 10;
constexpr size_t kMaxPooled = 256;

struct StackPool {
  struct Spare {
    char* bottom;
    size_t size;
  };
  std::mutex mutex;
  std::vector<Spare> spares;
};

StackPool& ThePool() {
  static StackPool* const pool = faultline::internal::NewStatic<StackPool>();
  return *pool;
}

// To ThreadSanitizer the pool's lock would order all threads that run tasks,
// and hide their races.
bool UsesPool() { return __tsan_create_fiber == nullptr; }

char* TakeFromPool(size_t size) {
  if (!UsesPool()) return nullptr;
  StackPool& pool = ThePool();
  std::lock_guard lock(pool.mutex);
  for (auto spare = pool.spares.rbegin(); spare != pool.spares.rend();
       ++spare) {
    if (spare->size != size) continue;
    char* const bottom = spare->bottom;
    *spare = pool.spares.back();
    pool.spares.pop_back();
    return bottom;
  }
  return nullptr;
}

bool ReturnToPool(char* bottom, size_t size) {
  if (!UsesPool()) return false;
  StackPool& pool = ThePool();
  std::lock_guard lock(pool.mutex);
  if (pool.spares.size() == kMaxPooled) return false;
  pool.spares.push_back({bottom, size});
  return true;
}

char* Map(size_t size) {
  void* const mapping =
      mmap(nullptr, kGuardBytes + size, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, kGuardBytes, PROT_NONE) != 0) {
    std::fprintf(stderr,
                 "faultline: cannot map a stack of %zu bytes for a task: %s. "
                 "Each live task takes two of vm.max_map_count.\n",
                 size, std::strerror(errno));
    std::abort();
  }
  return static_cast<char*>(mapping) + kGuardBytes;
}

size_t RoundUp(size_t bytes) {
  return std::max<size_t>(1, (bytes + kGuardBytes - 1) / kGuardBytes) *
         kGuardBytes;
}

}  // namespace

Stack::Stack(size_t bytes)
    : size_(RoundUp(bytes)), bottom_(TakeFromPool(size_)) {
  if (bottom_ == nullptr) bottom_ = Map(size_);
  valgrind_id_ = valgrind::AddStack(bottom_, size_);
  if (__lsan_register_root_region != nullptr) {
    __lsan_register_root_region(bottom_, size_);
  }
}

Stack::~Stack() {
  valgrind::ForgetStack(valgrind_id_, bottom_, size_);
  if (__lsan_unregister_root_region != nullptr) {
    __lsan_unregister_root_region(bottom_, size_);
  }
  if (!ReturnToPool(bottom_, size_)) {
    munmap(bottom_ - kGuardBytes, kGuardBytes + size_);
  }
}

}  // namespace faultline::sim
