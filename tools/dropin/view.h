// libfaultline_view.so is preloaded into every process of a run, shells too. It
// shows them the simulated /sys and /dev, leads them to the run's libraries,
// and tells the runner what only they can see. It needs nothing but the C
// library, and allocates nothing.
#ifndef FAULTLINE_TOOLS_DROPIN_VIEW_H_
#define FAULTLINE_TOOLS_DROPIN_VIEW_H_

#include <dlfcn.h>

#include <atomic>

// Starts the definition of a function that stands in front of the C library's
// `name`. The label keeps it apart from the declarations and inline forms in
// system headers.
#define FAULTLINE_INTERPOSE(Result, name, parameters)     \
  FAULTLINE_DECLARE_INTERPOSED(Result, name, parameters); \
  extern "C" Result view_##name parameters
#define FAULTLINE_DECLARE_INTERPOSED(Result, name, parameters) \
  static std::atomic<void*> next_##name;                       \
  extern "C" Result view_##name parameters __asm__(#name)

// The function that `name` stands in front of.
#define FAULTLINE_NEXT(name)                \
  reinterpret_cast<decltype(&view_##name)>( \
      ::faultline::dropin::NextFunction(next_##name, #name))

namespace faultline::dropin {

inline void* NextFunction(std::atomic<void*>& cache, const char* name) {
  void* next = cache.load(std::memory_order_relaxed);
  if (next == nullptr) {
    next = dlsym(RTLD_NEXT, name);
    cache.store(next, std::memory_order_relaxed);
  }
  return next;
}

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_VIEW_H_
