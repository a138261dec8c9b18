// Hosts, processes, profiles and actions. The queries are in fabric_queries.cc.
#include "verbs_sim/fabric.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/device/cq.h"
#include "verbs_sim/device/host_verbs.h"
#include "verbs_sim/device/leaks.h"
#include "verbs_sim/device/network.h"

namespace faultline::sim {
namespace {

nic::Process& ProcessOf(Verbs& table) {
  return static_cast<nic::HostVerbs&>(table).process();
}

void Announce(const nic::Device& device, ibv_event_type type, int port) {
  if (device.dead) return;
  for (nic::Context* context : device.contexts) {
    context->RaiseForPort(type, port);
  }
}

// Stops at the first failure.
absl::Status ForEachPort(nic::Network& network, const PortScope& scope,
                         const std::function<absl::Status(nic::Port&)>& act) {
  if (static_cast<size_t>(scope.host) >= network.nodes().size()) {
    return absl::NotFoundError("the action names no host");
  }
  const nic::Node& node = network.Equipped(scope.host);
  bool found = false;
  absl::Status status;
  for (const std::unique_ptr<nic::Port>& port : node.ports) {
    if ((!scope.device.empty() && scope.device != port->device->name) ||
        (scope.port != 0 && scope.port != port->number)) {
      continue;
    }
    found = true;
    status = act(*port);
    if (!status.ok()) break;
  }
  network.NoteChange();
  if (found) return status;
  return absl::NotFoundError(absl::StrCat(
      node.name, " has no device", scope.device.empty() ? "" : " ",
      scope.device,
      scope.port == 0 ? "" : absl::StrCat(" with a port ", scope.port)));
}

absl::Status SetLink(nic::Network& network, const PortScope& scope, bool up) {
  return ForEachPort(network, scope, [up](nic::Port& port) {
    if (std::exchange(port.up, up) != up) {
      Announce(*port.device, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR,
               port.number);
    }
    return absl::OkStatus();
  });
}

}  // namespace

Fabric::Fabric(Core& core, Descriptors& descriptors)
    : network_(std::make_unique<nic::Network>(core, descriptors)) {}
Fabric::~Fabric() = default;

void Fabric::AddHost(HostId host) { network_->AddNode(host); }

Verbs& Fabric::verbs(HostId host) {
  return *network_->nodes()[host]->processes.front()->verbs;
}

Verbs& Fabric::AddProcess(HostId host, absl::string_view name, Memory& memory) {
  nic::Node& node = *network_->nodes()[host];
  node.processes.push_back(
      std::make_unique<nic::Process>(node, std::string(name), memory));
  return *node.processes.back()->verbs;
}

void Fabric::EndProcess(Verbs& process, bool report_leaks) {
  nic::Process& ended = ProcessOf(process);
  if (report_leaks) nic::ReportLeaks(ended);
  while (!ended.objects.empty()) {
    nic::Object& newest = *ended.objects.back();
    if (newest.alive() && newest.kind == ObjectKind::kContext) {
      nic::Registry::Close(static_cast<nic::Context&>(newest),
                           nic::Life::kDestroyed);
    } else if (newest.alive()) {
      nic::Registry::Stop(newest, nic::Life::kDestroyed);
    }
    network_->registry().Bury(newest);
  }
  ended.memory = nullptr;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void Fabric::NoteUnmapped(Verbs& process, uint64_t address, uint64_t length) {
  ProcessOf(process).pages.NoteUnmapped(address, length);
}

void Fabric::OnCqReady(std::function<void(ibv_cq*)> observer) {
  network_->on_cq_ready = std::move(observer);
}

void Fabric::SetProfile(const Profile& profile) {
  network_->SetProfile(profile);
}

absl::Status Fabric::Set(absl::string_view key, absl::string_view value,
                         absl::string_view host, absl::string_view device) {
  if (absl::Status status = Profile().Set(key, value); !status.ok()) {
    return status;
  }
  network_->AddOverride({std::string(key), std::string(value),
                         std::string(host), std::string(device)});
  return absl::OkStatus();
}

uint64_t Fabric::LockedMemoryLimit(HostId host) {
  return network_->ProfileOf(*network_->nodes()[host], "").memlock;
}

void Fabric::SetFaultPoints(FaultPoints* points) {
  network_->SetFaultPoints(points);
  network_->NoteChange();
}

FaultPoints* Fabric::fault_points() const {
  return network_->has_faults() ? &network_->faults() : nullptr;
}

void Fabric::ReleaseCompletions(uint64_t hold) {
  for (const std::unique_ptr<nic::Node>& node : network_->nodes()) {
    nic::ForEachLive<nic::Cq>(*node,
                              [&](nic::Cq& cq) { cq.ReleaseHeld(hold); });
  }
}

absl::Status Fabric::PortDown(const PortScope& scope) {
  return SetLink(*network_, scope, false);
}

absl::Status Fabric::PortUp(const PortScope& scope) {
  return SetLink(*network_, scope, true);
}

absl::Status Fabric::MoveGid(const PortScope& scope, int index) {
  return ForEachPort(*network_, scope, [index](nic::Port& port) {
    int target = index < 0 ? 0 : index;
    while (index < 0 && port.FindGid(target) != nullptr) ++target;
    const uint64_t slots = port.device->profile.gid_table_len;
    if (static_cast<uint64_t>(target) >= slots) {
      return absl::OutOfRangeError(absl::StrCat(
          "GID index ", target, " is outside the table of ", slots));
    }
    // Whatever is in that slot takes the old one.
    const int old_index = port.main_gid().index;
    for (nic::GidSlot& slot : port.gids) {
      if (slot.index == target) slot.index = old_index;
    }
    port.main_gid().index = target;
    ++port.gid_moves;
    Announce(*port.device, IBV_EVENT_GID_CHANGE, port.number);
    return absl::OkStatus();
  });
}

absl::Status Fabric::KillDevice(const PortScope& scope) {
  return ForEachPort(*network_, scope, [](nic::Port& port) {
    Announce(*port.device, IBV_EVENT_DEVICE_FATAL, 0);
    port.device->dead = true;
    return absl::OkStatus();
  });
}

absl::Status Fabric::ReviveDevice(const PortScope& scope) {
  return ForEachPort(*network_, scope, [](nic::Port& port) {
    if (port.device->dead) nic::Network::Replace(*port.device);
    return absl::OkStatus();
  });
}

void Fabric::Partition(HostId from, HostId to) {
  Heal(from, to);
  network_->nodes()[from]->cut_off_from.push_back(to);
}

void Fabric::Heal(HostId from, HostId to) {
  std::erase(network_->nodes()[from]->cut_off_from, to);
  network_->NoteChange();
}

void Fabric::Crash(HostId host) {
  network_->nodes()[host]->crashed = true;
  network_->NoteChange();
}

}  // namespace faultline::sim
