// The sanitizers' interface. Each function is null unless the program has its
// sanitizer, however the file that calls it was compiled.
#ifndef FAULTLINE_VERBS_SIM_CHECKS_SANITIZERS_H_
#define FAULTLINE_VERBS_SIM_CHECKS_SANITIZERS_H_

#include <cstddef>

// NOLINTBEGIN
extern "C" {
// Every sanitizer.
[[gnu::weak]] void __sanitizer_symbolize_pc(void* pc, const char* format,
                                            char* text, size_t size);

// AddressSanitizer.
[[gnu::weak]] void* __asan_region_is_poisoned(void* begin, size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* begin,
                                                 size_t size);
[[gnu::weak]] size_t __asan_get_free_stack(void* address, void** frames,
                                           size_t size, int* thread);
[[gnu::weak]] void* __asan_addr_is_in_fake_stack(void* fake_stack,
                                                 void* address, void** begin,
                                                 void** end);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack,
                                                  const void* bottom,
                                                  size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack,
                                                   const void** old_bottom,
                                                   size_t* old_size);

// LeakSanitizer, alone or in AddressSanitizer.
[[gnu::weak]] void __lsan_register_root_region(const void* begin, size_t size);
[[gnu::weak]] void __lsan_unregister_root_region(const void* begin,
                                                 size_t size);

// ThreadSanitizer.
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND

namespace faultline::sim {

// The sanitizer's wrapper of a function of the C library; null if there is
// none. A stand-in calls it next: clang links its runtime into the program,
// where RTLD_NEXT would pass it by.
void* InterceptorOf(const char* name);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_CHECKS_SANITIZERS_H_
