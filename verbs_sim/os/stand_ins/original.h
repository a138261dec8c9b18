// The function of the C library that a stand-in hides.
#ifndef FAULTLINE_VERBS_SIM_OS_STAND_INS_ORIGINAL_H_
#define FAULTLINE_VERBS_SIM_OS_STAND_INS_ORIGINAL_H_

#include <dlfcn.h>

#include <atomic>

#include "verbs_sim/checks/sanitizers.h"

namespace faultline::sim {

inline void* FindOriginal(const char* name) {
  if (void* const interceptor = InterceptorOf(name)) return interceptor;
  void* const found = dlsym(RTLD_NEXT, name);
#ifdef __x86_64__
  // Before glibc 2.36, that finds the condition variables of 2002.
  if (__builtin_strncmp(name, "pthread_cond_", 13) == 0 &&
      found == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5")) {
    return dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
  }
#endif
  return found;
}

// Takes no lock and needs no initialisation: a stand-in can be called at any
// time, and by the code that would provide either.
template <typename Tag>
void* Original(const char* name, Tag /*unique*/) {
  static constinit std::atomic<void*> cache = nullptr;
  void* function = cache.load(std::memory_order_relaxed);
  if (function == nullptr) {
    function = FindOriginal(name);
    cache.store(function, std::memory_order_relaxed);
  }
  return function;
}

}  // namespace faultline::sim

#define FAULTLINE_ORIGINAL(name) \
  reinterpret_cast<decltype(&::name)>(::faultline::sim::Original(#name, [] {}))

#endif  // FAULTLINE_VERBS_SIM_OS_STAND_INS_ORIGINAL_H_
