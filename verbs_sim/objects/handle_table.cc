#include "verbs_sim/objects/handle_table.h"

#include <cassert>
#include <utility>

#include "verbs_sim/checks/leak_checkers.h"
#include "verbs_sim/objects/object.h"
#include "verbs_sim/objects/pd.h"

namespace faultline::sim::nic {
namespace {

void ForgetUserMemoryOf(Object& object) {
  if (object.kind == ObjectKind::kMr) {
    auto& region = static_cast<Mr&>(object);
    ForgetUserMemory(region.abi);
    region.address = nullptr;
    region.iova = region.base = 0;
  } else if (object.kind == ObjectKind::kCq) {
    ForgetUserMemory(*static_cast<ibv_cq*>(object.handle));
  } else if (object.kind == ObjectKind::kSrq) {
    ForgetUserMemory(*static_cast<ibv_srq*>(object.handle));
  } else if (object.kind == ObjectKind::kQp) {
    ForgetUserMemory(*static_cast<ibv_qp*>(object.handle));
  }
}

}  // namespace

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
  if (LeaksAreChecked()) ForgetUserMemoryOf(object);
  quarantine_.splice(quarantine_.end(), object.process.objects,
                     object.position);
  if (quarantine_.size() <= kQuarantineSize) return;
  by_handle_.erase(quarantine_.front()->handle);
  quarantine_.pop_front();
}

}  // namespace faultline::sim::nic
