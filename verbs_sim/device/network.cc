#include "verbs_sim/device/network.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/host_verbs.h"
#include "verbs_sim/device/requester.h"
#include "verbs_sim/wire/address.h"
#include "verbs_sim/wire/protocol.h"

namespace faultline::sim::nic {
namespace {

// Each further port of a host is in the next /16.
constexpr int kRailShift = 16;

std::string DeviceName(int index) { return absl::StrCat("sim", index); }

// Hosts start at different numbers, so that taking one's own for the peer's
// does not work by luck.
uint32_t FirstQpNumber(const Node& node) {
  return 0x11 + 0x100 * (static_cast<uint32_t>(node.id) % 0x1000);
}

ibv_transport_type TransportTypeOf(const Profile& profile) {
  switch (profile.transport_type) {
    case Profile::TransportType::kIwarp:
      return IBV_TRANSPORT_IWARP;
    case Profile::TransportType::kUnspecified:
      return IBV_TRANSPORT_UNSPECIFIED;
    default:
      return IBV_TRANSPORT_IB;
  }
}

// Lists the address of another interface on the port, where the port's own was.
void AddGidAhead(Port& port, GidSlot::Interface interface) {
  constexpr uint32_t kUntaggedNetwork = 100U << 24 | 64U << 16;
  constexpr uint32_t kForeignNetwork = 172U << 24 | 16U << 16;
  constexpr uint32_t kRailAndHost = 0x3fffff;
  const bool foreign = interface == GidSlot::Interface::kForeign;
  const uint32_t ipv4 = (foreign ? kForeignNetwork : kUntaggedNetwork) +
                        (port.ipv4 & kRailAndHost);
  GidSlot& own = port.main_gid();
  const GidSlot added = {own.index, MappedGid(ipv4), own.type, interface,
                         own.ifindex + (foreign ? 200 : 100)};
  own.index = static_cast<int>(port.gids.size());
  port.gids.push_back(added);
}

}  // namespace

int Port::PkeyTableLength() const {
  if (Pkey(2) != 0) return 3;
  return Pkey(1) != 0 ? 2 : 1;
}

uint16_t Port::Pkey(int64_t index) const {
  if (!infiniband) return index == 0 ? kDefaultPkey : 0;
  const Profile& profile = device->profile;
  const uint64_t table[] = {profile.pkey0, profile.pkey1, profile.pkey2};
  return index >= 0 && index < std::ssize(table)
             ? static_cast<uint16_t>(table[index])
             : 0;
}

bool Port::SharesFabricWith(const Port& other) const {
  return device->profile.fabric == other.device->profile.fabric;
}

const GidSlot* Port::FindGid(int64_t index) const {
  for (const GidSlot& slot : gids) {
    if (slot.index == index) return &slot;
  }
  return nullptr;
}

Device::Device(Node& node, int index, const Profile& profile)
    : node(node),
      index(index),
      name(DeviceName(index)),
      profile(profile),
      qps(FirstQpNumber(node)) {
  ibv_device& device = abi.device;
  device.node_type = IBV_NODE_CA;
  device.transport_type = TransportTypeOf(profile);
  const auto set = [](auto& field, const std::string& text) {
    text.copy(field, sizeof field - 1);
  };
  set(device.name, name);
  set(device.dev_name, absl::StrCat("uverbs", index));
  set(device.dev_path,
      absl::StrCat("/sys/class/infiniband_verbs/uverbs", index));
  set(device.ibdev_path, absl::StrCat("/sys/class/infiniband/", name));
}

__be64 Device::guid() const {
  return LinkLocalGid(ports.front()->ipv4).global.interface_id;
}

Process::Process(Node& node, std::string name, Memory& memory)
    : node(node),
      name(std::move(name)),
      memory(&memory),
      local(&memory == &LocalMemory()),
      own_pages(local ? nullptr : std::make_unique<PinnedPages>()),
      pages(local ? PinnedPages::Local() : *own_pages),
      verbs(std::make_unique<HostVerbs>(*this)) {}

Process::~Process() = default;

std::string Process::NextName(ObjectKind kind) const {
  return absl::StrCat(node.name, "/", KindName(kind),
                      made[static_cast<size_t>(kind)] + 1);
}

std::vector<Device*> Node::PresentDevices() const {
  std::vector<Device*> present;
  for (const std::unique_ptr<Port>& port : ports) {
    if (port->number == 1 && !port->device->dead) {
      present.push_back(port->device);
    }
  }
  return present;
}

void Network::AddNode(HostId host) {
  Node& node = *nodes_.emplace_back(
      std::make_unique<Node>(*this, host, core_.HostName(host)));
  node.processes.push_back(std::make_unique<Process>(node, "", LocalMemory()));
}

Node& Network::Equipped(HostId host) {
  Node& node = *nodes_[host];
  if (std::exchange(node.equipped, true)) return node;
  const auto count = static_cast<int>(ProfileOf(node, "").devices);
  for (int i = 0; i < count; ++i) {
    Device& device = *node.devices.emplace_back(
        std::make_unique<Device>(node, i, ProfileOf(node, DeviceName(i))));
    while (device.ports.size() < device.profile.ports) AddPort(device);
  }
  return node;
}

void Network::AddPort(Device& device) {
  Node& node = device.node;
  const auto rail = static_cast<uint32_t>(node.ports.size());
  Port& port = *node.ports.emplace_back(std::make_unique<Port>());
  device.ports.push_back(&port);
  port.node = &node;
  port.device = &device;
  port.number = static_cast<uint8_t>(device.ports.size());
  port.ipv4 = AddressOf(node.id) + (rail << kRailShift);
  port.infiniband =
      device.profile.link_layer == Profile::LinkLayer::kInfiniband;
  const ibv_gid link_local = LinkLocalGid(port.ipv4);
  if (port.infiniband) {
    port.gids = {{0, link_local, IBV_GID_TYPE_IB}};
    if (ports_by_lid_.size() + 1 < kFirstMulticastLid) {
      ports_by_lid_.push_back(&port);
      port.lid = static_cast<uint16_t>(ports_by_lid_.size());
    }
    return;
  }
  const ibv_gid mapped = MappedGid(port.ipv4);
  port.gids = {{0, link_local, IBV_GID_TYPE_ROCE_V2},
               {1, mapped, IBV_GID_TYPE_ROCE_V2}};
  if (device.profile.roce_v1_gids) {
    port.gids.push_back({2, link_local, IBV_GID_TYPE_ROCE_V1});
    port.gids.push_back({3, mapped, IBV_GID_TYPE_ROCE_V1});
  }
  // Interface 1 is the loopback.
  for (GidSlot& slot : port.gids) slot.ifindex = 2 + rail;
  const auto add = [&](GidSlot::Interface interface) {
    if (port.gids.size() < device.profile.gid_table_len) {
      AddGidAhead(port, interface);
    }
  };
  if (device.profile.foreign_gids) add(GidSlot::Interface::kForeign);
  if (device.profile.untagged_gids) add(GidSlot::Interface::kUntagged);
}

void Network::Replace(Device& dead) {
  Device& device = *dead.node.devices.emplace_back(
      std::make_unique<Device>(dead.node, dead.index, dead.profile));
  device.ports = dead.ports;
  for (Port* port : device.ports) port->device = &device;
}

Port* Network::PortAt(const ibv_ah_attr& address, bool by_lid) {
  if (by_lid) {
    const size_t index = address.dlid - size_t{1};
    return index < ports_by_lid_.size() ? ports_by_lid_[index] : nullptr;
  }
  const std::optional<uint32_t> ipv4 = AddressInGid(address.grh.dgid);
  if (!ipv4.has_value()) return nullptr;
  const uint32_t offset = *ipv4 - AddressOf(0);
  const uint32_t host = offset % (1 << kRailShift);
  const uint32_t rail = offset >> kRailShift;
  if (host >= nodes_.size()) return nullptr;
  const Node& node = Equipped(static_cast<HostId>(host));
  return rail < node.ports.size() ? node.ports[rail].get() : nullptr;
}

void Network::SetProfile(const Profile& profile) {
  base_profile_ = profile;
  RefreshProfiles();
}

void Network::AddOverride(Override setting) {
  overrides_.push_back(std::move(setting));
  RefreshProfiles();
}

Profile Network::ProfileOf(const Node& node, absl::string_view device) const {
  Profile profile = base_profile_;
  for (const Override& setting : overrides_) {
    if ((setting.host.empty() || setting.host == node.name) &&
        (setting.device.empty() || setting.device == device)) {
      profile.Set(setting.key, setting.value).IgnoreError();
    }
  }
  return profile;
}

void Network::RefreshProfiles() {
  for (const std::unique_ptr<Node>& node : nodes_) {
    for (const std::unique_ptr<Device>& device : node->devices) {
      device->profile = ProfileOf(*node, device->name);
    }
  }
  NoteChange();
}

// Mostly none; otherwise enough for a round trip or several to get in between.
Nanos Network::ChooseJitter(const Device& device) {
  static constexpr Nanos kLatencies[] = {0, 0, 0, 0, 0, 1, 3, 8};
  constexpr Nanos kLongestUnit = 10 * kMicrosecond;
  return kLatencies[core_.choices().Choose(std::size(kLatencies))] *
         std::min(static_cast<Nanos>(device.profile.latency), kLongestUnit);
}

void Network::UnparkEach() {
  for (Requester* requester : parked_) requester->Unpark();
  parked_.clear();
}

void Trace(const Process& process, absl::string_view kind,
           std::vector<TraceField> fields) {
  if (!process.name.empty()) fields.push_back({"process", process.name});
  process.node.network.core().Trace(process.node.id, kind, fields);
}

Nanos TimeAfter(Nanos time, absl::Duration delay) {
  return time +
         std::clamp<Nanos>(absl::ToInt64Nanoseconds(delay), 0, kNever - time);
}

}  // namespace faultline::sim::nic
