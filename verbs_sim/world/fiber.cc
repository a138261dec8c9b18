#include "verbs_sim/world/fiber.h"

#include <cxxabi.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "absl/base/attributes.h"
#include "transport/platform/tsan.h"
#include "verbs_sim/checks/leak_checkers.h"
#include "verbs_sim/checks/sanitizers.h"
#include "verbs_sim/checks/valgrind_requests.h"

#ifndef FAULTLINE_FIBERS_USE_UCONTEXT
// swapcontext makes a system call to save the signal mask; this saves only what
// the System V ABI has a callee keep. The floating-point modes are the
// thread's.
extern "C" void faultline_switch_stacks(void** save, void* resume);
extern "C" void faultline_fiber_base();
asm(R"(
  .pushsection .text
  .type faultline_switch_stacks, @function
faultline_switch_stacks:
  .cfi_startproc
  .irp reg, rbp, rbx, r12, r13, r14, r15
  push %\reg
  .cfi_adjust_cfa_offset 8
  .cfi_rel_offset %\reg, 0
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp reg, r15, r14, r13, r12, rbx, rbp
  pop %\reg
  .cfi_adjust_cfa_offset -8
  .cfi_restore %\reg
  .endr
  ret
  .cfi_endproc
  .size faultline_switch_stacks, .-faultline_switch_stacks

  .type faultline_fiber_base, @function
faultline_fiber_base:
  .cfi_startproc
  .cfi_undefined %rip
  call *%rbx
  ud2
  .cfi_endproc
  .size faultline_fiber_base, .-faultline_fiber_base
  .popsection
)");
#endif

namespace faultline::sim {
namespace {

// The two ends of the switch that is under way on this thread.
thread_local Fiber* leaving = nullptr;
thread_local Fiber* arriving = nullptr;

// The copies that KeepReachable has made, linked through their first words.
constinit std::atomic<void*> kept_frames = nullptr;

// Makes whatever the words in [begin, end) point to count as reachable.
ABSL_ATTRIBUTE_NO_SANITIZE_ADDRESS void KeepReachable(const void* begin,
                                                      const void* end,
                                                      void* fake_stack) {
  const auto* const words = static_cast<void* const volatile*>(begin);
  const size_t count = static_cast<void* const volatile*>(end) - words;
  auto** const copy = new void*[1 + count];
  copy[0] = kept_frames.exchange(static_cast<void*>(copy));
  for (size_t i = 0; i < count; ++i) {
    copy[1 + i] = words[i];
    void* frame_begin;
    void* frame_end;
    if (fake_stack != nullptr &&
        __asan_addr_is_in_fake_stack(fake_stack, words[i], &frame_begin,
                                     &frame_end) != nullptr) {
      KeepReachable(frame_begin, frame_end, nullptr);
    }
  }
}

}  // namespace

Fiber::Fiber(size_t stack_bytes, Entry entry, void* argument)
    : stack_(std::in_place, stack_bytes),
      entry_(entry),
      argument_(argument),
      bottom_(stack_->bottom()),
      size_(stack_->size()) {
  PrepareStack();
  if (__tsan_create_fiber != nullptr) tsan_fiber_ = __tsan_create_fiber(0);
}

Fiber::~Fiber() {
  if (!stack_.has_value()) return;
  ForgetFrames();
  if (__tsan_destroy_fiber != nullptr) __tsan_destroy_fiber(tsan_fiber_);
}

void Fiber::PrepareStack() {
#ifdef FAULTLINE_FIBERS_USE_UCONTEXT
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack_->bottom();
  context_.uc_stack.ss_size = stack_->size();
  context_.uc_link = nullptr;
  makecontext(&context_, &Start, 0);
  stack_pointer_ = stack_->bottom();
#else
  // What faultline_switch_stacks pops, then padding that aligns the first call.
  struct Frame {
    void* r15_to_r12[4];
    void (*rbx)();
    void* rbp;
    void (*return_address)();
    void* padding[2];
  };
  const Frame frame = {.rbx = &Start, .return_address = &faultline_fiber_base};
  stack_pointer_ = stack_->top() - sizeof(frame);
  std::memcpy(stack_pointer_, &frame, sizeof(frame));
#endif
}

void Fiber::ForgetFrames() {
  if (!exited_ && LeaksAreChecked()) {
    const valgrind::ScopedSilence silence;
    KeepReachable(stack_pointer_, stack_->top(), fake_stack_);
#ifdef FAULTLINE_FIBERS_USE_UCONTEXT
    KeepReachable(&context_, &context_ + 1, fake_stack_);
#endif
  }
  if (__asan_unpoison_memory_region == nullptr) return;
  // Frames that never returned have left their red zones behind.
  __asan_unpoison_memory_region(
      stack_pointer_, stack_->top() - static_cast<char*>(stack_pointer_));
}

void Fiber::Start() {
  Fiber& self = *arriving;
  self.Arrive();
  self.entry_(self.argument_);
  std::abort();
}

void Fiber::SwitchTo(Fiber& next) {
  Leave(next);
  Arrive();
}

void Fiber::Exit(Fiber& next) {
  exited_ = true;
  Leave(next);
  std::abort();
}

void Fiber::Leave(Fiber& next) {
  errno_ = errno;
  std::memcpy(static_cast<void*>(&exceptions_), ::abi::__cxa_get_globals(),
              sizeof(exceptions_));
  leaving = this;
  arriving = &next;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(exited_ ? nullptr : &fake_stack_,
                                   next.bottom_, next.size_);
  }
  if (__tsan_switch_to_fiber != nullptr) {
    tsan_fiber_ = __tsan_get_current_fiber();
    // TSan's own ordering outlives a fiber, and passes to whichever thread's
    // fiber next gets its address.
    constexpr unsigned kNoSync = 1;
    void* const target = next.tsan_fiber_;
    faultline::internal::TsanRelease(&next);
    __tsan_switch_to_fiber(target, kNoSync);
    faultline::internal::TsanAcquire(&next);
  }
#ifdef FAULTLINE_FIBERS_USE_UCONTEXT
  swapcontext(&context_, &next.context_);
#else
  faultline_switch_stacks(&stack_pointer_, next.stack_pointer_);
#endif
}

void Fiber::Arrive() {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack_, &leaving->bottom_,
                                    &leaving->size_);
  }
  std::memcpy(static_cast<void*>(::abi::__cxa_get_globals()), &exceptions_,
              sizeof(exceptions_));
  errno = errno_;
}

}  // namespace faultline::sim
