// Shared ownership of a verbs object, ending in the reaper.
#ifndef FAULTLINE_TRANSPORT_DEVICE_RESOURCE_H_
#define FAULTLINE_TRANSPORT_DEVICE_RESOURCE_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

// Whether the kernel has taken a device's objects away; shared by all of them.
struct DeviceFate {
  std::string name;
  const ibv_device* device = nullptr;
  bool dead = false;
  bool took_a_cq = false;  // With it, as it died.
};

// One verbs object. When its last reference is dropped, the reaper destroys it
// on a blocking-work thread, trying again for as long as that fails. It keeps
// what it holds until it is really gone, so a parent is never destroyed before
// its child, nor memory freed under a region. For the context's owner only.
class Resource {
 public:
  // Called inside Poll, with the error of each failed destroy and at last with
  // OK, when the object is gone. Never called after the manager is destroyed.
  using Observer = std::function<void(const absl::Status&)>;

  Resource(Verb destroy, void* object, std::shared_ptr<DeviceFate> fate)
      : destroy_(destroy), object_(object), fate_(std::move(fate)) {}

  void* object() const { return object_; }

  // Keeps `anything` (memory, another resource) until the object is gone: for
  // ever, if it never goes.
  void Hold(std::shared_ptr<const void> anything) {
    held_.push_back(std::move(anything));
  }
  void Observe(Observer observer) { observer_ = std::move(observer); }
  // Calls `action` once, inside Poll, just before the first destroy.
  void BeforeDestroy(std::function<void()> action) {
    before_destroy_ = std::move(action);
  }

 private:
  friend class Reaper;

  Verb destroy_;
  void* object_;
  std::shared_ptr<DeviceFate> fate_;
  std::vector<std::shared_ptr<const void>> held_;
  Observer observer_;
  std::function<void()> before_destroy_;
};

// A typed, copyable reference to a Resource. May outlive the manager.
template <typename Object>
class SharedHandle {
 public:
  SharedHandle() = default;
  explicit SharedHandle(std::shared_ptr<Resource> resource)
      : resource_(std::move(resource)) {}

  Object* get() const {
    return resource_ ? static_cast<Object*>(resource_->object()) : nullptr;
  }
  Object* operator->() const { return get(); }
  explicit operator bool() const { return resource_ != nullptr; }
  const std::shared_ptr<Resource>& resource() const { return resource_; }
  void reset() { resource_.reset(); }

 private:
  std::shared_ptr<Resource> resource_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_RESOURCE_H_
