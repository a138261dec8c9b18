// What a fabric tells tests and tools.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "verbs_sim/device/dma.h"
#include "verbs_sim/device/leaks.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/paths.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/wire/address.h"

namespace faultline::sim {
namespace {

// Looks for ways to reach one range of this process's memory.
class ReachFinder {
 public:
  ReachFinder(const void* address, size_t length)
      : begin_(reinterpret_cast<uintptr_t>(address)), end_(begin_ + length) {}

  void Consider(const nic::Keyed& key) {
    if ((key.access & kRemoteAccess) != 0 && key.process.local &&
        Overlaps(key, key.base, key.length)) {
      offers_.push_back(&key);
    }
  }

  // Call after every key has been considered.
  void Consider(nic::Qp& qp) {
    if (!qp.running() || qp.state == IBV_QPS_ERR) return;
    const auto& sends = qp.requester.queue();
    for (uint32_t i = 0; i < sends.size(); ++i) {
      if (!sends[i].is_inline()) Consider(qp, *qp.pd, sends[i], "a request");
    }
    if (const nic::RecvRequest* claim = qp.responder.claim()) {
      Consider(qp, qp.receive_pd(), *claim, "a receive");
    }
    // A QP in RESET takes nothing from its SRQ, and one SRQ is looked at once.
    if (qp.srq == nullptr || (qp.receiving() && qp.srq != last_srq_)) {
      if (qp.srq != nullptr) last_srq_ = qp.srq;
      const auto& receives = qp.receives().requests;
      for (uint32_t i = 0; i < receives.size(); ++i) {
        Consider(qp, qp.receive_pd(), receives[i], "a receive");
      }
    }
    for (const nic::Keyed* key : offers_) {
      if (reach_.remote.empty() && qp.receiving() && key->pd == qp.pd &&
          (key->access & qp.attr.access & kRemoteAccess) != 0) {
        reach_.remote =
            absl::StrCat(key->name, " offers them to the peer of ", qp.name);
      }
    }
  }

  const Reach& reach() const { return reach_; }

 private:
  static constexpr unsigned kRemoteAccess = IBV_ACCESS_REMOTE_READ |
                                            IBV_ACCESS_REMOTE_WRITE |
                                            IBV_ACCESS_REMOTE_ATOMIC;

  // Device memory goes by two addresses: the caller's, and that of its
  // contents.
  bool Overlaps(const nic::Keyed& key, uint64_t address,
                uint64_t length) const {
    const auto from = [&](uint64_t first) {
      return std::max(first, begin_) < std::min(first + length, end_);
    };
    if (key.kind != ObjectKind::kMr) return from(address);
    const auto known = reinterpret_cast<uintptr_t>(
        static_cast<const nic::Region&>(key).address);
    return from(address) || from(address - key.base + known);
  }

  template <typename Request>
  void Consider(const nic::Qp& qp, const nic::Pd& pd, const Request& request,
                const char* what) {
    for (const ibv_sge& entry : request.sges) {
      nic::Extent extent = {};
      nic::ResolveLocal(pd, entry, false, extent);
      if (reach_.posted.empty() && extent.region != nullptr &&
          extent.region->process.local &&
          Overlaps(*extent.region, extent.address, extent.length)) {
        reach_.posted =
            absl::StrCat(qp.name, " has ", what, " for them, posted ",
                         qp.core.Describe(request.posted));
      }
    }
  }

  uint64_t begin_;
  uint64_t end_;
  std::vector<const nic::Keyed*> offers_;
  const nic::Srq* last_srq_ = nullptr;
  Reach reach_;
};

// "fe80:0000:...", as sysfs spells GIDs and GUIDs.
std::string InGroups(const void* bytes, size_t size) {
  const std::string digits =
      absl::BytesToHexString({static_cast<const char*>(bytes), size});
  return absl::StrJoin(absl::StrSplit(digits, absl::ByLength(4)), ":") + "\n";
}

std::optional<std::string> ReadPortFile(const nic::Port& port,
                                        absl::string_view file) {
  if (file == "state") return port.up ? "4: ACTIVE\n" : "1: DOWN\n";
  if (file == "phys_state") return port.up ? "5: LinkUp\n" : "3: Disabled\n";
  if (file == "rate") return "100 Gb/sec (4X EDR)\n";
  if (file == "link_layer") {
    return port.infiniband ? "InfiniBand\n" : "Ethernet\n";
  }
  if (file == "lid") return absl::StrFormat("0x%x\n", port.lid);
  for (int index = 0; index < port.PkeyTableLength(); ++index) {
    if (file == absl::StrCat("pkeys/", index)) {
      return absl::StrFormat("0x%04x\n", port.Pkey(index));
    }
  }
  const bool type = absl::ConsumePrefix(&file, "gid_attrs/types/");
  uint32_t index = 0;
  if ((!type && !absl::ConsumePrefix(&file, "gids/")) ||
      !absl::SimpleAtoi(file, &index) ||
      index >= port.device->profile.gid_table_len) {
    return std::nullopt;
  }
  const nic::GidSlot* slot = port.FindGid(index);
  if (!type) {
    const ibv_gid gid = slot == nullptr ? ibv_gid{} : slot->gid;
    return InGroups(&gid, sizeof(gid));
  }
  if (slot == nullptr) return std::nullopt;
  return slot->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2\n" : "IB/RoCE v1\n";
}

std::optional<std::string> ReadDeviceFile(const nic::Device& device,
                                          absl::string_view file) {
  const Profile& profile = device.profile;
  if (file == "device/numa_node") return absl::StrCat(device.index % 2, "\n");
  if (file == "device/uevent") {
    return absl::StrFormat("DRIVER=%s\nPCI_SLOT_NAME=0000:%02x:00.0\n",
                           profile.Get("driver"), device.index + 1);
  }
  if (file == "device/vendor") {
    return absl::StrFormat("0x%04x\n", profile.vendor_id);
  }
  if (file == "device/device") {
    return absl::StrFormat("0x%04x\n", profile.vendor_part_id);
  }
  if (file == "node_type") return "1: CA\n";
  if (file == "node_guid" || file == "sys_image_guid") {
    const __be64 guid = device.guid();
    return InGroups(&guid, sizeof(guid));
  }
  for (const nic::Port* port : device.ports) {
    if (absl::ConsumePrefix(&file, absl::StrCat("ports/", port->number, "/"))) {
      return ReadPortFile(*port, file);
    }
  }
  return std::nullopt;
}

}  // namespace

void Fabric::ReportLeaks() {
  for (const std::unique_ptr<nic::Node>& node : network_->nodes()) {
    for (const std::unique_ptr<nic::Process>& process : node->processes) {
      nic::ReportLeaks(*process);
    }
  }
}

std::vector<ObjectInfo> Fabric::LiveObjects(HostId host) const {
  std::vector<ObjectInfo> objects;
  for (const std::unique_ptr<nic::Node>& node : network_->nodes()) {
    if (host != kNoHost && host != node->id) continue;
    nic::ForEachLive<nic::Object>(*node, [&](const nic::Object& object) {
      objects.push_back(object.Info());
    });
  }
  return objects;
}

std::optional<ObjectInfo> Fabric::Identify(const void* handle) const {
  const nic::Object* object = network_->registry().Find(handle);
  if (object == nullptr) return std::nullopt;
  return object->Info();
}

const std::string& Fabric::LastRefusal(HostId host) const {
  return network_->nodes()[host]->last_refusal;
}

Reach Fabric::Reachable(HostId host, const void* address, size_t length) const {
  const nic::Node& node = *network_->nodes()[host];
  ReachFinder finder(address, length);
  const auto consider = [&](auto& object) { finder.Consider(object); };
  nic::ForEachLive<nic::Region>(node, consider);
  nic::ForEachLive<nic::Window>(node, consider);
  nic::ForEachLive<nic::Qp>(node, consider);
  return finder.reach();
}

const FabricCounters& Fabric::counters() const { return network_->counters(); }

std::vector<PortInfo> Fabric::Ports(HostId host) {
  std::vector<PortInfo> ports;
  for (const std::unique_ptr<nic::Port>& port :
       network_->Equipped(host).ports) {
    ports.push_back({.host = host,
                     .device = port->device->name,
                     .port = port->number,
                     .lid = port->lid,
                     .ipv4 = port->ipv4,
                     .gid = port->main_gid().gid,
                     .gid_index = port->main_gid().index,
                     .mtu = nic::MtuCode(port->device->profile.mtu),
                     .active = port->up && !port->device->dead});
  }
  return ports;
}

std::vector<std::string> Fabric::InterfaceAddresses(HostId host) {
  std::vector<std::string> addresses;
  for (const std::unique_ptr<nic::Port>& port :
       network_->Equipped(host).ports) {
    for (const nic::GidSlot& slot : port->gids) {
      if (slot.type != IBV_GID_TYPE_ROCE_V2 ||
          slot.interface == nic::GidSlot::Interface::kForeign) {
        continue;
      }
      addresses.emplace_back(
          absl::StripPrefix(nic::FormatGid(slot.gid), "::ffff:"));
    }
  }
  return addresses;
}

HostId Fabric::HostAt(const ibv_ah_attr& address) const {
  const nic::Port* port = network_->PortAt(address, address.is_global == 0);
  return port == nullptr ? kNoHost : port->node->id;
}

bool Fabric::Connected(HostId from, HostId to) {
  const nic::Node& source = network_->Equipped(from);
  const nic::Node& destination = network_->Equipped(to);
  return !source.ports.empty() && !destination.ports.empty() &&
         nic::Wire::Carries({.source = source.ports.front().get(),
                             .destination = destination.ports.front().get()});
}

std::optional<std::string> Fabric::ReadSystemFile(HostId host,
                                                  absl::string_view path) {
  for (const nic::Device* device : network_->Equipped(host).PresentDevices()) {
    absl::string_view file = path;
    if (absl::ConsumePrefix(&file, device->abi.device.ibdev_path) &&
        absl::ConsumePrefix(&file, "/")) {
      return ReadDeviceFile(*device, file);
    }
  }
  return std::nullopt;
}

}  // namespace faultline::sim
