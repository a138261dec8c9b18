#include "examples/dlopen_verbs/pinned_buffer.h"

#include <dlfcn.h>

namespace {

template <typename Function>
bool Bind(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlvsym(library, name, "IBVERBS_1.1"));
  return function != nullptr;
}

struct Table {
  Table() {
    void* const library = dlopen("libibverbs.so", RTLD_NOW);
    loaded = library != nullptr &&
             Bind(library, "ibv_get_device_list", get_device_list) &&
             Bind(library, "ibv_free_device_list", free_device_list) &&
             Bind(library, "ibv_open_device", open_device) &&
             Bind(library, "ibv_close_device", close_device) &&
             Bind(library, "ibv_alloc_pd", alloc_pd) &&
             Bind(library, "ibv_dealloc_pd", dealloc_pd) &&
             Bind(library, "ibv_reg_mr", reg_mr) &&
             Bind(library, "ibv_dereg_mr", dereg_mr);
  }

  bool loaded = false;
  decltype(&ibv_get_device_list) get_device_list = nullptr;
  decltype(&ibv_free_device_list) free_device_list = nullptr;
  decltype(&ibv_open_device) open_device = nullptr;
  decltype(&ibv_close_device) close_device = nullptr;
  decltype(&ibv_alloc_pd) alloc_pd = nullptr;
  decltype(&ibv_dealloc_pd) dealloc_pd = nullptr;
  decltype(&ibv_reg_mr) reg_mr = nullptr;
  decltype(&ibv_dereg_mr) dereg_mr = nullptr;
};

const Table& Ibv() {
  static const Table table;
  return table;
}

// Keeps the handle unless the object has really gone.
template <typename Object>
bool Destroy(int (*destroy)(Object*), Object*& object) {
  if (object != nullptr && destroy(object) == 0) object = nullptr;
  return object == nullptr;
}

}  // namespace

bool PinnedBuffer::Pin() {
  if (!Ibv().loaded) return false;
  ibv_device** const devices = Ibv().get_device_list(nullptr);
  if (devices == nullptr) return false;
  if (devices[0] != nullptr) context_ = Ibv().open_device(devices[0]);
  Ibv().free_device_list(devices);
  if (context_ != nullptr) pd_ = Ibv().alloc_pd(context_);
  if (pd_ != nullptr) {
    mr_ =
        Ibv().reg_mr(pd_, bytes_.data(), bytes_.size(), IBV_ACCESS_LOCAL_WRITE);
  }
  return mr_ != nullptr;
}

bool PinnedBuffer::Unpin() {
  return Destroy(Ibv().dereg_mr, mr_) && Destroy(Ibv().dealloc_pd, pd_) &&
         Destroy(Ibv().close_device, context_);
}
