// Which handles exist, and the beginning and end of each object's life.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_REGISTRY_H_
#define FAULTLINE_VERBS_SIM_DEVICE_REGISTRY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "verbs_sim/device/arena.h"
#include "verbs_sim/device/objects.h"
#include "verbs_sim/device/topology.h"

namespace faultline::sim::nic {

class Registry {
 public:
  // A destroyed object stays readable, and its address unused, until this many
  // more have been destroyed.
  static constexpr size_t kRemembered = 4096;

  // An object for Add.
  template <typename T, typename... Arguments>
  std::shared_ptr<T> Allocate(Arguments&&... arguments) {
    return std::allocate_shared<T>(ArenaAllocator<T>(arena_, T::kKind),
                                   std::forward<Arguments>(arguments)...);
  }

  // Never reads through `handle`. Finds recently destroyed objects too.
  Object* Find(const void* handle) {
    Recent& recent = RecentFor(handle);
    if (recent.handle != handle) recent = {handle, LookUp(handle)};
    return recent.object;
  }

  // Names the object and gives it to its process. `context` is null for one.
  void Add(std::shared_ptr<Object> object, void* handle, Context* context);
  // Stops a live object, and frees its parents and its budgets.
  static void Stop(Object& object, Life life);
  // Stops a context and, as the kernel does, all that was made through it.
  static void Close(Context& context, Life life);
  // Takes a stopped object from its process.
  void Bury(Object& object);

 private:
  struct Recent {
    const void* handle = nullptr;
    Object* object = nullptr;
  };

  Recent& RecentFor(const void* handle) {
    const auto address = reinterpret_cast<uintptr_t>(handle);
    return recent_[(address * 0x9e3779b97f4a7c15) >> 58];
  }
  Object* LookUp(const void* handle);
  void Anticipate(Object& qp);

  Recent recent_[64];
  // The QPs that LookUp found last, and before that; or null.
  Object* last_qp_ = nullptr;
  Object* earlier_qp_ = nullptr;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  ObjectList graveyard_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_REGISTRY_H_
