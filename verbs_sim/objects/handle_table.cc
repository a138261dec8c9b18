#include "verbs_sim/objects/handle_table.h"

#include <cassert>
#include <utility>

#include "verbs_sim/objects/object.h"

namespace faultline::sim::nic {

void HandleTable::Add(std::shared_ptr<Object> object, void* handle) {
  assert(Find(handle) == nullptr);
  Object& added = *object;
  ObjectList& objects = added.process.objects;
  added.handle = handle;
  added.position = objects.insert(objects.end(), std::move(object));
  by_handle_[handle] = &added;
}

void HandleTable::Retire(Object& object) {
  assert(object.life == Lifecycle::kOrphaned ||
         object.life == Lifecycle::kDestroying);
  object.life = Lifecycle::kDestroyed;
  quarantine_.splice(quarantine_.end(), object.process.objects,
                     object.position);
  if (quarantine_.size() <= kQuarantineSize) return;
  by_handle_.erase(quarantine_.front()->handle);
  quarantine_.pop_front();
}

}  // namespace faultline::sim::nic
