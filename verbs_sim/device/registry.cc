#include "verbs_sim/device/registry.h"

#include <memory>
#include <utility>
#include <vector>

namespace faultline::sim::nic {

[[gnu::noinline]] Object* Registry::LookUp(const void* handle) const {
  Object* const* note = arena_->NoteFor(handle);
  if (note == nullptr || *note == nullptr) return nullptr;
  // What has not been used lately is unlikely to be in the cache.
  (*note)->Prefetch();
  return (*note)->handle == handle ? *note : nullptr;
}

void Registry::Add(std::shared_ptr<Object> object, void* handle,
                   Context* context) {
  Object& added = *object;
  Process& process = added.process;
  const auto kind = static_cast<size_t>(added.kind);
  added.handle = handle;
  added.context = context;
  added.name = process.NextName(added.kind);
  added.ordinal = ++process.made[kind];
  added.made = added.core.Here();
  added.position =
      process.objects.insert(process.objects.end(), std::move(object));
  if (context != nullptr) added.Hold(*context);
  ++added.device.live[kind];
  *arena_->NoteFor(handle) = &added;
  RecentFor(handle) = {handle, &added};
}

void Registry::Stop(Object& object, Life life) {
  object.life = life;
  object.ended = object.core.Here();
  object.Release();
  if (object.context != nullptr) object.context->Forget(object);
  for (const std::shared_ptr<Object>& parent : object.parents) {
    --parent->children;
  }
  --object.device.live[static_cast<size_t>(object.kind)];
  object.SetLockedBytes(0);
}

void Registry::Close(Context& context, Life life) {
  std::vector<Object*> children;
  if (context.children != 0) {
    ForEachLive<Object>(context.process.node, [&](Object& object) {
      if (object.context == &context) children.push_back(&object);
    });
  }
  for (size_t i = children.size(); i-- > 0;) {
    Stop(*children[i], Life::kOrphaned);
  }
  Stop(context, life);
}

void Registry::Bury(Object& object) {
  object.life = Life::kDestroyed;
  graveyard_.splice(graveyard_.end(), object.process.objects, object.position);
  if (graveyard_.size() <= kRemembered) return;
  const void* oldest = graveyard_.front()->handle;
  *arena_->NoteFor(oldest) = nullptr;
  RecentFor(oldest) = {};
  graveyard_.pop_front();
}

}  // namespace faultline::sim::nic
