// Which handles exist, or lately did, and the object behind each.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_HANDLE_TABLE_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_HANDLE_TABLE_H_

#include <cstddef>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "verbs_sim/objects/process.h"

namespace faultline::sim::nic {

struct Object;

class HandleTable {
 public:
  // A destroyed object stays readable, and its address unused, until this many
  // more have been destroyed. That is how a use after destroy is recognised.
  static constexpr size_t kQuarantineSize = 4096;

  // Never reads through `handle`. Finds objects in quarantine too.
  Object* Find(const void* handle) const {
    const auto found = by_handle_.find(handle);
    return found == by_handle_.end() ? nullptr : found->second;
  }

  // Gives a new object to its process.
  void Add(std::shared_ptr<Object> object, void* handle);
  // Moves a stopped object from its process into quarantine.
  void Retire(Object& object);

 private:
  absl::flat_hash_map<const void*, Object*> by_handle_;  // Never iterated.
  ObjectList quarantine_;                                // Oldest first.
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_HANDLE_TABLE_H_
