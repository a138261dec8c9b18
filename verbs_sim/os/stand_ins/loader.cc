// dlopen("libibverbs.so") opens the program itself, which exports the ABI. So
// does dlopen("librdmacm.so"), if the program has that too.
#include <dlfcn.h>

#include <string_view>

#include "verbs_sim/os/stand_ins/original.h"

namespace {

bool IsStoodIn(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name == "librdmacm.so" || name == "librdmacm.so.1") {
    return dlsym(RTLD_DEFAULT, "rdma_create_id") != nullptr;
  }
  return name == "libibverbs.so" || name == "libibverbs.so.1";
}

}  // namespace

extern "C" {

void* dlopen(const char* path, int flags) noexcept {
  const auto original = FAULTLINE_ORIGINAL(dlopen);
  if (path != nullptr && IsStoodIn(path)) return original(nullptr, RTLD_NOW);
  return original(path, flags);
}

// The program's symbols have no versions. The linker's --wrap sends only the
// program's own calls here; a stand-in would also get the sanitizers', whose
// RTLD_NEXT it would spoil.
void* __real_dlvsym(void* library, const char* name,
                    const char* version);  // NOLINT
void* __wrap_dlvsym(void* library, const char* name,
                    const char* version) {  // NOLINT
  const std::string_view wanted = version;
  if (wanted.starts_with("IBVERBS_") || wanted.starts_with("RDMACM_")) {
    return dlsym(library, name);
  }
  return __real_dlvsym(library, name, version);
}

}  // extern "C"
