// A call stack that can be set aside and resumed, within one thread.
#ifndef FAULTLINE_VERBS_SIM_WORLD_FIBER_H_
#define FAULTLINE_VERBS_SIM_WORLD_FIBER_H_

#include <cstddef>
#include <optional>

#include "verbs_sim/world/stack.h"

#if !defined(__x86_64__) || defined(FAULTLINE_PORTABLE_FIBERS)
#include <ucontext.h>
#define FAULTLINE_FIBERS_USE_UCONTEXT 1
#endif

namespace faultline::sim {

// Each fiber has its own errno and its own exceptions in flight. Sanitizers are
// told of every switch, and a backtrace ends cleanly at the fiber's entry.
class Fiber {
 public:
  using Entry = void (*)(void* argument);

  // Stands for whatever stack first switches away through it.
  Fiber() = default;
  // Calls `entry` when first switched to. `entry` must end in Exit.
  Fiber(size_t stack_bytes, Entry entry, void* argument);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Must not be running. A suspended fiber is not unwound; what its frames
  // point to is never freed, and is hidden from leak checkers.
  ~Fiber();

  // This fiber must be the running one.
  void SwitchTo(Fiber& next);
  [[noreturn]] void Exit(Fiber& next);

 private:
  // The C++ ABI's __cxa_eh_globals.
  struct Exceptions {
    void* caught = nullptr;
    unsigned int uncaught = 0;
  };

  static void Start();
  void PrepareStack();
  void Leave(Fiber& next);
  void Arrive();
  void ForgetFrames();

  std::optional<Stack> stack_;
  Entry entry_ = nullptr;
  void* argument_ = nullptr;
  bool exited_ = false;
  int errno_ = 0;
  Exceptions exceptions_;
  void* stack_pointer_ = nullptr;
#ifdef FAULTLINE_FIBERS_USE_UCONTEXT
  ucontext_t context_;
#endif

  // For the sanitizers.
  const void* bottom_ = nullptr;
  size_t size_ = 0;
  void* fake_stack_ = nullptr;
  void* tsan_fiber_ = nullptr;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_FIBER_H_
