#include "verbs_sim/device/registry.h"

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace faultline::sim::nic {
namespace {

// As far as the end of a QP's requester.
constexpr size_t kHotLines = 8;

}  // namespace

[[gnu::noinline]] Object* Registry::LookUp(const void* handle) {
  Object* const* note = arena_->NoteFor(handle);
  if (note == nullptr || *note == nullptr) return nullptr;
  Object& object = **note;
  // What has not been used lately is unlikely to be in the cache.
  Prefetch<kHotLines>(&object.handle);
  if (object.handle != handle) return nullptr;
  if (object.kind == ObjectKind::kQp) Anticipate(object);
  return &object;
}

// Programs with many QPs tend to go round them in the same order each time. So
// each remembers the next but one, which has time to load before it is used.
void Registry::Anticipate(Object& qp) {
  if (qp.used_soon_after != nullptr) Prefetch<kHotLines>(qp.used_soon_after);
  if (earlier_qp_ != nullptr) earlier_qp_->used_soon_after = &qp.handle;
  earlier_qp_ = std::exchange(last_qp_, &qp);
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
  last_qp_ = earlier_qp_ = nullptr;
  graveyard_.pop_front();
}

}  // namespace faultline::sim::nic
