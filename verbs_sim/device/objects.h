// The objects that verbs make, apart from queues.
//
// Each has a member `abi`, the struct whose address is the caller's handle. The
// caller can write to that, so the simulator never trusts what it holds.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_OBJECTS_H_
#define FAULTLINE_VERBS_SIM_DEVICE_OBJECTS_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "verbs_sim/checks/pinned_pages.h"
#include "verbs_sim/device/topology.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim::nic {

enum class Life : uint8_t {
  kAlive,
  kOrphaned,  // Its context was closed, and the kernel took it away.
  kDying,     // Its destroy waits for events to be acknowledged.
  kDestroyed,
};

struct EventCount {
  bool balanced() const { return read == acknowledged; }
  bool owed() const { return static_cast<int32_t>(read - acknowledged) > 0; }

  uint32_t read = 0;
  uint32_t acknowledged = 0;
};

// "qp".
absl::string_view KindName(ObjectKind kind);

struct Object : std::enable_shared_from_this<Object> {
  Object(ObjectKind kind, Process& process, Device& device);
  virtual ~Object() = default;

  // Stops it and returns what it took from the device. Called once.
  virtual void Release() {}

  // Makes `parent` busy until Drop, or until this is destroyed.
  void Hold(Object& parent);
  void Drop(Object& parent);
  // Charges its process for this much pinned memory, in place of what it had.
  void SetLockedBytes(uint64_t bytes) {
    process.locked_bytes += bytes - locked_bytes;
    locked_bytes = bytes;
  }

  bool alive() const { return life == Life::kAlive; }
  const Profile& profile() const { return device.profile; }
  ObjectInfo Info() const;
  // "client/qp2, made by client/main at 12us".
  std::string Introduce() const;
  void Report(FindingKind finding, std::string message,
              std::string details = "") const;

  Context* context = nullptr;
  std::string name;
  Origin made;
  Origin ended;
  uint64_t locked_bytes = 0;
  // Kept after the destroy, so that a stale handle leads to readable memory.
  absl::InlinedVector<std::shared_ptr<Object>, 4> parents;
  uint32_t children = 0;
  EventCount async_events;
  EventCount cq_events;
  Task* destroyer = nullptr;  // While kDying.
  ObjectList::iterator position;

  // The data path reads the rest, and the first fields of a derived class.
  void* handle = nullptr;
  const void* used_soon_after = nullptr;  // See Registry::Anticipate.
  const ObjectKind kind;
  Life life = Life::kAlive;
  int ordinal = 0;
  Network& network;
  Core& core;
  Process& process;  // The one that made it.
  Device& device;
};

struct Context final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kContext;
  struct Event {
    ibv_async_event event;
    Object* about;  // Null for a port or the device.
  };

  Context(Process& process, Device& device) : Object(kKind, process, device) {}
  void Release() override;

  [[gnu::cold, gnu::noinline]] void Raise(ibv_event_type type, Object& about);
  void RaiseForPort(ibv_event_type type, int port);
  // Discards unread events, as the kernel does at a destroy.
  void Forget(const Object& about);
  void UpdateDescriptor();

  verbs_context extended = {};
  ibv_context& abi = extended.context;
  int fd = -1;
  bool allows_disassociated_destroy = false;
  Ring<Event> events;

 private:
  void Offer(const Event& event, int port);
};

struct Pd final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kPd;
  using Object::Object;

  ibv_pd abi = {};
};

// What a memory key stands for: a region or a window.
struct Keyed : Object {
  using Object::Object;

  bool Covers(uint64_t address, uint64_t bytes) const {
    return address >= iova && bytes <= length &&
           address - iova <= length - bytes;
  }

  Pd* pd = nullptr;
  uint32_t rkey = 0;
  uint32_t lkey = 0;
  unsigned access = 0;
  uint64_t iova = 0;  // What requests call its first byte.
  uint64_t base = 0;  // Where that byte is in the process.
  uint64_t length = 0;
};

struct Region final : Keyed {
  static constexpr ObjectKind kKind = ObjectKind::kMr;
  using Keyed::Keyed;
  void Release() override;

  bool local = process.local;  // Here, to be near the rest.
  std::optional<Pin> pin;
  void* address = nullptr;  // As the caller knows it.
  bool reported = false;    // One dma-after-free for each region is enough.
  ibv_mr abi = {};
};

// Bytes of a process that a key has granted.
struct Extent {
  Region* region;  // Null if there are none.
  uint64_t address;
  uint64_t length;
};

struct Window final : Keyed {
  static constexpr ObjectKind kKind = ObjectKind::kMw;
  using Keyed::Keyed;
  void Release() override;
  void Unbind();

  ibv_mw_type type = IBV_MW_TYPE_1;
  Region* region = nullptr;  // Null while it is not bound.
  int qp_ordinal = 0;        // Type 2 serves only the QP that bound it.
  ibv_mw abi = {};
};

struct Ah final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kAh;
  using Object::Object;

  Pd* pd = nullptr;
  Path path;
  ibv_ah abi = {};
};

// Visits a host's live objects of one type, or all of them for Object, oldest
// first. `visit` may stop objects, but not make or bury any.
template <typename T, typename Visit>
void ForEachLive(const Node& node, const Visit& visit) {
  for (const std::unique_ptr<Process>& process : node.processes) {
    for (const std::shared_ptr<Object>& object : process->objects) {
      if constexpr (!std::is_same_v<T, Object>) {
        if (object->kind != T::kKind) continue;
      }
      if (object->alive()) visit(static_cast<T&>(*object));
    }
  }
}

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_OBJECTS_H_
