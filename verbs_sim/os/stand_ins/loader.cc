// dlopen("libibverbs.so") opens the program itself, which exports the ABI.
#include <dlfcn.h>

#include <cstring>

#include "verbs_sim/os/stand_ins/original.h"

namespace {

bool NamesLibibverbs(const char* path) {
  const char* const slash = std::strrchr(path, '/');
  const char* const name = slash == nullptr ? path : slash + 1;
  return std::strcmp(name, "libibverbs.so") == 0 ||
         std::strcmp(name, "libibverbs.so.1") == 0;
}

}  // namespace

extern "C" {

void* dlopen(const char* path, int flags) noexcept {
  const auto original = FAULTLINE_ORIGINAL(dlopen);
  if (path != nullptr && NamesLibibverbs(path))
    return original(nullptr, RTLD_NOW);
  return original(path, flags);
}

// The program's symbols have no versions. The linker's --wrap sends only the
// program's own calls here; a stand-in would also get the sanitizers', whose
// RTLD_NEXT it would spoil.
void* __real_dlvsym(void* library, const char* name,
                    const char* version);  // NOLINT
void* __wrap_dlvsym(void* library, const char* name,
                    const char* version) {  // NOLINT
  constexpr char kPrefix[] = "IBVERBS_";
  if (std::strncmp(version, kPrefix, sizeof(kPrefix) - 1) == 0) {
    return dlsym(library, name);
  }
  return __real_dlvsym(library, name, version);
}

}  // extern "C"
