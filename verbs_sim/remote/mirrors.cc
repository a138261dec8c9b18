#include "verbs_sim/remote/mirrors.h"

#include <cstring>
#include <utility>

namespace faultline::sim::remote {
namespace {

constexpr size_t kRetiredKept = 4096;

}  // namespace

Mirror& Mirrors::AddEmpty(void* remote, size_t offset) {
  auto owned = std::make_unique<Mirror>();
  Mirror& mirror = *owned;
  std::memset(&mirror.storage, 0, sizeof(mirror.storage));
  mirror.handle = reinterpret_cast<std::byte*>(&mirror.storage) + offset;
  mirror.remote = remote;

  const std::lock_guard lock(mutex_);
  Mirror*& holder = by_remote_[remote];
  // The simulator has given a destroyed object's address to a new one.
  if (holder != nullptr) holder->remote = nullptr;
  holder = &mirror;
  by_handle_[mirror.handle] = std::move(owned);
  return mirror;
}

void Mirrors::Retire(Mirror& mirror) {
  mirror.cq_flag = SharedState::kNoFlag;
  const std::lock_guard lock(mutex_);
  retired_.push_back(mirror.handle);
  if (retired_.size() <= kRetiredKept) return;
  if (const auto oldest = by_handle_.find(retired_.front());
      oldest != by_handle_.end()) {
    by_remote_.erase(oldest->second->remote);
    by_handle_.erase(oldest);
  }
  retired_.pop_front();
}

Mirror* Mirrors::Find(const void* handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found == by_handle_.end() ? nullptr : found->second.get();
}

void* Mirrors::HandleOf(const void* remote) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_remote_.find(remote);
  return found == by_remote_.end() ? nullptr : found->second->handle;
}

}  // namespace faultline::sim::remote
