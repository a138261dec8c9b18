#include "verbs_sim/checks/short_copy.h"

#include <ucontext.h>

#include <cstddef>

#ifdef __x86_64__

// Each is null unless the program runs under that sanitizer.
// NOLINTBEGIN
extern "C" {
[[gnu::weak]] void __asan_init();
[[gnu::weak]] void __msan_init();
[[gnu::weak]] void __tsan_init();
}
// NOLINTEND

// Every case loads both ends of the range, which may overlap, before it stores.
// Nothing touches the stack, so a jump to the last label is a clean failure.
extern "C" {
[[gnu::visibility("hidden")]] void faultline_copy_short_began();
[[gnu::visibility("hidden")]] void faultline_copy_short_failed();
}
asm(R"(
  .pushsection .text
  .globl faultline_copy_short
  .hidden faultline_copy_short
  .type faultline_copy_short, @function
  .p2align 4
faultline_copy_short:
faultline_copy_short_began:
  .cfi_startproc
  mov $1, %eax
  cmp $16, %rdx
  ja 1f
  mov (%rsi), %rcx
  mov -8(%rsi,%rdx), %rsi
  mov %rcx, (%rdi)
  mov %rsi, -8(%rdi,%rdx)
  ret
1:
  movups (%rsi), %xmm0
  movups -16(%rsi,%rdx), %xmm1
  cmp $32, %rdx
  jbe 2f
  movups 16(%rsi), %xmm2
  movups -32(%rsi,%rdx), %xmm3
  movups %xmm2, 16(%rdi)
  movups %xmm3, -32(%rdi,%rdx)
2:
  movups %xmm0, (%rdi)
  movups %xmm1, -16(%rdi,%rdx)
  ret
faultline_copy_short_failed:
  xor %eax, %eax
  ret
  .cfi_endproc
  .size faultline_copy_short, .-faultline_copy_short
  .popsection
)");

namespace faultline::sim::nic {

bool CanCopyShort() {
  return __asan_init == nullptr && __msan_init == nullptr &&
         __tsan_init == nullptr;
}

bool RescueShortCopy(void* context) {
  if (context == nullptr) return false;
  greg_t& next = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  const auto begin = reinterpret_cast<greg_t>(&faultline_copy_short_began);
  const auto failed = reinterpret_cast<greg_t>(&faultline_copy_short_failed);
  if (next < begin || next >= failed) return false;
  next = failed;
  return true;
}

}  // namespace faultline::sim::nic

#else

namespace faultline::sim::nic {

bool CanCopyShort() { return false; }
bool faultline_copy_short(void*, const void*, size_t) { return false; }
bool RescueShortCopy(void*) { return false; }

}  // namespace faultline::sim::nic

#endif
