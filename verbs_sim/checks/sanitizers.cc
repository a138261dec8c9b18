#include "verbs_sim/checks/sanitizers.h"

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <initializer_list>

namespace faultline::sim {

void* InterceptorOf(const char* name) {
  // A dlsym that fails allocates, and the caller may be an allocator.
  if (__sanitizer_symbolize_pc == nullptr) return nullptr;
  std::array<char, 64> symbol = {};
  size_t length = 0;
  for (const char* part : {"__interceptor_", name}) {
    // Not the C library's copies: the sanitizer may still be starting.
    while (*part != '\0' && length + 1 < symbol.size()) {
      symbol[length++] = *part++;
    }
  }
  return dlsym(RTLD_DEFAULT, symbol.data());
}

}  // namespace faultline::sim
