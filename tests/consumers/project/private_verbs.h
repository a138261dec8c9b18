// A project's own copy of some verbs types, with which it builds where
// rdma-core is not installed.
#ifndef PRIVATE_VERBS_H_
#define PRIVATE_VERBS_H_

#include <dlfcn.h>

#include <cstdint>

struct ibv_device;
struct ibv_context;
struct ibv_pd {
  ibv_context* context;
  uint32_t handle;
};
enum ibv_wc_status { IBV_WC_SUCCESS };

struct PrivateVerbs {
  template <typename Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(dlvsym(library, name, "IBVERBS_1.1"));
  }

  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
};

#endif  // PRIVATE_VERBS_H_
