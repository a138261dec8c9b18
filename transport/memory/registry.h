// A context's registered memory: regions, their keys, and the cache.
#ifndef FAULTLINE_TRANSPORT_MEMORY_REGISTRY_H_
#define FAULTLINE_TRANSPORT_MEMORY_REGISTRY_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transport/device/device.h"
#include "transport/device/resource.h"
#include "transport/memory.h"
#include "transport/memory/list.h"
#include "transport/platform/backend.h"

namespace faultline::internal {

// A range of memory with its MR on each device. It counts its users (a Region,
// the cache, operations), and its MRs go to the reaper with the last of them.
struct Registration {
  // What is left to do once the users have gone; the reaper's observers share
  // it.
  struct Ending {
    int live_regions = 0;
    bool begun = false;
    bool refusal_reported = false;
    Region::Done done;
  };

  struct OnDevice {
    ibv_mr* region = nullptr;
    Shared<ibv_mr> owner;
  };

  void Use() { ++users; }
  void Drop() {
    if (--users == 0) End(this);
  }
  bool Covers(const void* data, size_t length) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(data) - address;
    return offset <= size && length <= size - offset;
  }

  // Null once the context has gone.
  MemoryRegistry* registry = nullptr;
  uintptr_t address = 0;
  size_t size = 0;
  int users = 1;
  RegionOptions options;
  std::vector<OnDevice> devices;  // By Device::index().
  std::shared_ptr<Ending> ending = std::make_shared<Ending>();
  ListLinks<Registration> all;
  ListLinks<Registration> by_use;  // In the cache.

 private:
  static void End(Registration* registration);
};

// Stays at one address while its Region moves or is revoked.
struct RegionState {
  Registration* registration = nullptr;
};

// For the context's owner only.
class MemoryRegistry {
 public:
  // Runs a function later, inside progress.
  using Defer = std::function<void(std::function<void()>)>;

  MemoryRegistry(const Backend& backend, size_t cache_bytes, Defer defer);
  MemoryRegistry(const MemoryRegistry&) = delete;
  MemoryRegistry& operator=(const MemoryRegistry&) = delete;
  ~MemoryRegistry();

  void DeviceUp(Device& device);
  // Drops every MR on the device, whoever uses it.
  void DeviceDown(const Device& device);
  // Tells this opening of the device from every other, on any host.
  uint64_t domain(const Device& device) const {
    return devices_[device.index()].domain;
  }

  absl::StatusOr<Region> Register(void* data, size_t size,
                                  const RegionOptions& options);
  absl::StatusOr<RemoteKey> KeyOf(Registration& registration);
  // The caller is the one user. It has no MR until RegionOn is called.
  Registration* Create(const void* data, size_t size,
                       const RegionOptions& options);
  // For memory with no Region, from the cache if it can be; the caller becomes
  // a user.
  Registration* Borrow(const void* data, size_t size, bool writable);
  void InvalidateCache(const void* data, size_t size);

  // The MR on `device`, if there is one yet.
  static ibv_mr* Existing(const Registration& registration, size_t device) {
    return device < registration.devices.size()
               ? registration.devices[device].region
               : nullptr;
  }
  // Makes it if there is none.
  absl::StatusOr<ibv_mr*> RegionOn(Registration& registration, Device& device);

  static bool IsSlice(const ConstBuffer& buffer) {
    return buffer.region_ != nullptr;
  }
  // Null for memory that is no slice of a Region.
  static Registration* Of(const ConstBuffer& buffer) {
    return IsSlice(buffer) ? buffer.region_->registration : nullptr;
  }
  static bool IsDeviceMemory(const Registration* registration) {
    return registration != nullptr &&
           registration->options.kind == MemoryKind::kDevice;
  }
  // Whether an operation of this context may use `buffer`.
  bool Allows(const ConstBuffer& buffer, bool writing) const {
    const Registration* registration = Of(buffer);
    if (registration == nullptr) {
      if (buffer.data() != nullptr) [[likely]] {
        return true;
      }
      return buffer.size() == 0;
    }
    return registration->registry == this &&
           registration->Covers(buffer.data(), buffer.size()) &&
           !(writing && registration->options.read_only);
  }
  // Whether it may be a source, and the CPU may read it.
  bool AllowsCopyFrom(const ConstBuffer& buffer) const {
    return Allows(buffer, /*writing=*/false) && !IsDeviceMemory(Of(buffer));
  }
  // The same for a destination.
  bool AllowsCopyTo(const ConstBuffer& buffer) const {
    return Allows(buffer, /*writing=*/true) && !IsDeviceMemory(Of(buffer));
  }
  // Why Allows said no.
  absl::Status Objection(const ConstBuffer& buffer) const;

  // Where `length` bytes from `offset` are at the peer, if `key` allows
  // `access` (an ibv_access_flags bit) to them in `domain`.
  static bool Locate(const RemoteKey& key, uint64_t domain, uint64_t offset,
                     uint64_t length, int access, uint64_t& address,
                     uint32_t& rkey) {
    if (offset > key.size_ || length > key.size_ - offset ||
        (key.access_ & access) == 0) {
      return false;
    }
    for (const RemoteKey::Entry& entry : key.entries_) {
      if (entry.domain != domain) continue;
      address = key.address_ + offset;
      rkey = entry.rkey;
      return true;
    }
    return false;
  }
  // Why not.
  static absl::Status KeyObjection(const RemoteKey& key, uint64_t offset,
                                   uint64_t length, int access);

 private:
  friend struct Registration;

  struct OpenDevice {
    Device* device = nullptr;
    uint64_t domain = 0;
  };

  absl::Status RegisterEverywhere(Registration& registration);
  void Observe(const Registration& registration, Resource& region);
  Registration* FindCached(const void* data, size_t size, bool writable);
  void Evict(Registration* registration);

  Backend backend_;
  Defer defer_;
  std::vector<OpenDevice> devices_;
  List<Registration, &Registration::all> all_;
  // Counted once for each device, as the kernel does.
  uint64_t registered_bytes_ = 0;

  size_t cache_limit_;
  size_t cached_bytes_ = 0;
  size_t longest_cached_ = 0;
  // The same entries twice: to find a start in constant time, and a range.
  absl::flat_hash_map<uintptr_t, Registration*> cached_at_;
  std::map<uintptr_t, Registration*> cached_in_order_;
  List<Registration, &Registration::by_use> least_recent_first_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MEMORY_REGISTRY_H_
