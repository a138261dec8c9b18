// Hosts, their devices and ports, and the processes that use them.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_TOPOLOGY_H_
#define FAULTLINE_VERBS_SIM_DEVICE_TOPOLOGY_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "transport/verbs/verbs.h"
#include "verbs_sim/checks/pinned_pages.h"
#include "verbs_sim/device/numbering.h"
#include "verbs_sim/objects/memory.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/profile/profile.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim::nic {

class Network;
struct Context;
struct Device;
struct Node;
struct Object;

inline constexpr uint64_t kPageBytes = 4096;

struct GidSlot {
  // The network interface that has the address. Only the port's own has a route
  // to other hosts.
  enum class Interface : uint8_t { kOwn, kUntagged, kForeign };

  int index = 0;
  ibv_gid gid = {};
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
  Interface interface = Interface::kOwn;
  uint32_t ifindex = 0;  // 0 on InfiniBand.
};

// A port outlives its device, so that one that comes back has the same address.
struct Port {
  const GidSlot* FindGid(int64_t index) const;
  // The slot of the GID that peers are expected to use.
  GidSlot& main_gid() { return gids[infiniband ? 0 : 1]; }
  int PkeyTableLength() const;
  // 0 for an empty slot, or one beyond the table.
  uint16_t Pkey(int64_t index) const;
  bool SharesFabricWith(const Port& other) const;

  Node* node = nullptr;
  Device* device = nullptr;  // The latest.
  uint8_t number = 0;
  bool infiniband = false;
  bool up = true;
  uint16_t lid = 0;
  uint32_t ipv4 = 0;
  std::vector<GidSlot> gids;  // Only the slots in use, in no order.
  // How often the main GID has moved, which cuts the paths that use it.
  uint32_t gid_moves = 0;
  // When it will have sent everything, and everything but long whole messages.
  Nanos busy_until = 0;
  Nanos packets_until = 0;
  // The last transmission, which saves a division for the next of its size.
  struct {
    uint64_t bytes = 0;
    uint64_t bandwidth = 0;
    Nanos time = 0;
  } last;
};

// An address vector, resolved.
struct Path {
  bool cut() const { return uses_main_gid && gid_moves != source->gid_moves; }

  Port* source = nullptr;
  Port* destination = nullptr;  // Null for a group, or an unknown LID.
  ibv_gid_type gid_type = IBV_GID_TYPE_IB;
  bool uses_main_gid = false;
  uint32_t gid_moves = 0;
  ibv_ah_attr attr = {};
  ibv_gid source_gid = {};
};

struct Device {
  Device(Node& node, int index, const Profile& profile);

  // Null if there is no such port.
  Port* port(uint64_t number) const {
    return number >= 1 && number <= ports.size() ? ports[number - 1] : nullptr;
  }
  __be64 guid() const;

  // Providers look just past an ibv_device to see whether it is theirs.
  struct {
    ibv_device device;
    uint64_t zeros[8];
  } abi = {};
  Node& node;
  int index;
  std::string name;
  Profile profile;
  bool dead = false;
  std::vector<Port*> ports;
  std::vector<Context*> contexts;
  std::array<uint64_t, kObjectKinds> live = {};
  uint64_t dealloc_pd_calls = 0;
  QpTable qps;
  KeyTable keys;
};

using ObjectList = std::list<std::shared_ptr<Object>>;

struct Process {
  Process(Node& node, std::string name, Memory& memory);
  ~Process();

  // What its next object of this kind will be called.
  std::string NextName(ObjectKind kind) const;

  Node& node;
  std::string name;  // Empty for a host's first.
  Memory* memory;    // Null once it has ended.
  bool local;        // Whether `memory` is this process's own.
  std::unique_ptr<PinnedPages> own_pages;
  PinnedPages& pages;
  uint64_t locked_bytes = 0;
  std::array<int, kObjectKinds> made = {};
  ObjectList objects;  // Those not yet destroyed, oldest first.
  std::unique_ptr<Verbs> verbs;
};

// The RDMA side of a host.
struct Node {
  Node(Network& network, HostId id, std::string name)
      : network(network), id(id), name(std::move(name)) {}

  // Those that are not dead, in the order of their names.
  std::vector<Device*> PresentDevices() const;

  Network& network;
  HostId id;
  std::string name;
  bool crashed = false;
  bool equipped = false;  // Whether its devices have been made.
  std::string last_refusal;
  std::vector<HostId> cut_off_from;
  std::vector<std::unique_ptr<Port>> ports;
  std::vector<std::unique_ptr<Device>> devices;  // Dead ones stay.
  std::vector<std::unique_ptr<Process>> processes;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_TOPOLOGY_H_
