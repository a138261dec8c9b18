#include "verbs_sim/world/thread_guard.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace faultline::sim {
namespace {

std::atomic<const Core*> guarded_core = nullptr;
thread_local bool holds_guard = false;

}  // namespace

ThreadGuard::ThreadGuard(const Core& core) {
  holds_guard = true;
  guarded_core = &core;
}

ThreadGuard::~ThreadGuard() {
  guarded_core = nullptr;
  holds_guard = false;
}

void ThreadGuard::Check(const Core* core) {
  const Core* const guarded = guarded_core.load(std::memory_order_relaxed);
  if (guarded == nullptr || holds_guard || (core != nullptr && core != guarded))
    return;
  std::fprintf(stderr, "%s\n", kForeignThreadMessage.data());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace faultline::sim
