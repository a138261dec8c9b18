// The simulator's stand-ins look for the C library's functions with RTLD_NEXT,
// which finds none from a library that is loaded after the C library.
#include <dlfcn.h>

extern "C" {

void* __real_dlsym(void* library, const char* name);   // NOLINT
void* __wrap_dlsym(void* library, const char* name) {  // NOLINT
  return __real_dlsym(library == RTLD_NEXT ? RTLD_DEFAULT : library, name);
}

}  // extern "C"
