// Destroys verbs objects, and keeps those that refuse.
#ifndef FAULTLINE_TRANSPORT_DEVICE_REAPER_H_
#define FAULTLINE_TRANSPORT_DEVICE_REAPER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "transport/device/environment.h"
#include "transport/device/resource.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

// The only caller of any destroy verb. Dropping a resource's last reference is
// the claim on its destroy, so there is exactly one; nothing is given up until
// the call's result has been committed. For the context's owner only.
class Reaper {
 public:
  // `on_dead_device` is called when a destroy reveals that a device has gone.
  Reaper(Environment& env, std::function<void()> on_dead_device);
  // Leaks the objects that are left, and any that are dropped later.
  ~Reaper();

  std::shared_ptr<Resource> Own(Verb destroy, void* object,
                                std::shared_ptr<DeviceFate> fate);

  // Cuts short the pause of every object that awaits another try.
  void RetryNow();
  // Why the oldest object that should be gone is not; empty if there is none.
  std::string DescribeOldest() const;

 private:
  class Destruction;

  void Count(Verb destroy, int change);

  Environment& env_;
  std::function<void()> on_dead_device_;
  // Shared with every resource; null once the reaper is gone.
  std::shared_ptr<Reaper*> self_;
  uint64_t last_claim_ = 0;
  std::map<uint64_t, std::unique_ptr<Destruction>> claims_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_REAPER_H_
