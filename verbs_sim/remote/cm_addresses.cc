// Addresses, ports and routes.
//
// Programs mix the CM with sockets, so they name their peers by the machine's
// own addresses. Such an address leads to whichever host listens on the port.
// The address of a simulated port leads only to that port.
#include <algorithm>
#include <cerrno>

#include "verbs_sim/internals.h"
#include "verbs_sim/remote/cm_service.h"

namespace faultline::sim::remote {
namespace {

constexpr uint16_t kFirstEphemeralPort = 32768;
constexpr uint16_t kEphemeralPorts = 28232;
constexpr int kMaxBacklog = 1024;
constexpr uint8_t kHopLimit = 64;
constexpr uint16_t kMulticastLid = 0xc001;
constexpr uint32_t kMulticastQpn = 0xffffff;

bool HasAddress(const PortInfo& port, const CmAddress& address) {
  CmAddress own;
  own.AssignIpv4(port.ipv4);
  return own.SameIp(address);
}

}  // namespace

int CmService::SetOption(Id& id, int option, uint64_t value) {
  switch (option) {
    case RDMA_OPTION_ID_TOS:
      id.traffic_class = static_cast<uint8_t>(value);
      return 0;
    case RDMA_OPTION_ID_REUSEADDR:
      if (id.state != State::kIdle &&
          (value == 0 || id.state == State::kListening)) {
        return EINVAL;
      }
      id.reuse_address = value != 0;
      return 0;
    case RDMA_OPTION_ID_AFONLY:
      if (id.state > State::kBound) return EINVAL;
      id.one_family = value != 0;
      return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (id.datagram()) return EINVAL;
      id.ack_timeout = static_cast<uint8_t>(value);
      return 0;
    default:
      return ENOSYS;
  }
}

std::optional<PortInfo> CmService::PortWith(const CmAddress& address) const {
  for (const Host* host : world_.hosts()) {
    for (PortInfo& port : FabricOf(world_).Ports(host->id())) {
      if (HasAddress(port, address)) return std::move(port);
    }
  }
  return std::nullopt;
}

// The port of `host` that has `address`, or else its first.
std::optional<PortInfo> CmService::PortOf(HostId host,
                                          const CmAddress& address) const {
  std::vector<PortInfo> ports = FabricOf(world_).Ports(host);
  for (PortInfo& port : ports) {
    if (HasAddress(port, address)) return std::move(port);
  }
  if (ports.empty()) return std::nullopt;
  return std::move(ports.front());
}

void CmService::Attach(Id& id, const PortInfo& port) {
  id.route.device = {};
  port.device.copy(id.route.device.data(), id.route.device.size() - 1);
  id.route.port = static_cast<uint8_t>(port.port);
  id.route.source_gid = port.gid;
  id.route.source_lid = port.lid;
  id.route.mtu = port.mtu;
}

bool CmService::PortIsTaken(const Id& id, const CmAddress& address,
                            bool listen) const {
  return std::any_of(ids_.begin(), ids_.end(), [&](const auto& entry) {
    const Id& other = *entry.second;
    const CmAddress& held = other.route.source;
    if (&other == &id || !other.holds_port || other.host != id.host ||
        other.port_space != id.port_space || held.port() != address.port()) {
      return false;
    }
    if (!listen && id.reuse_address && other.reuse_address &&
        other.state != State::kListening) {
      return false;
    }
    if (id.one_family && other.one_family &&
        held.ip.any.sa_family != address.ip.any.sa_family) {
      return false;
    }
    return held.IsWildcard() || address.IsWildcard() || held.SameIp(address);
  });
}

int CmService::Bind(Id& id, CmAddress address) {
  if (id.state != State::kIdle || address.empty()) return EINVAL;
  std::optional<PortInfo> port;
  if (!address.IsWildcard()) {
    port = PortOf(id.host, address);
    if (!port) return ENODEV;
    if (!address.on_machine && !HasAddress(*port, address)) {
      return EADDRNOTAVAIL;
    }
  }
  if (address.ip.any.sa_family == AF_INET) id.one_family = true;
  if (address.port() != 0) {
    if (PortIsTaken(id, address, /*listen=*/false)) return EADDRINUSE;
  } else {
    int tries = kEphemeralPorts;
    do {
      if (tries-- == 0) return EADDRNOTAVAIL;
      next_port_ = (next_port_ + 1) % kEphemeralPorts;
      address.set_port(kFirstEphemeralPort + next_port_);
    } while (PortIsTaken(id, address, /*listen=*/true));
  }
  if (port) Attach(id, *port);
  id.route.source = address;
  id.holds_port = true;
  Enter(id, State::kBound);
  return 0;
}

int CmService::Listen(Id& id, int backlog) {
  if (id.state == State::kIdle) {
    CmAddress any;
    any.AssignIpv4(INADDR_ANY);
    if (const int error = Bind(id, any); error != 0) return error;
  }
  if (id.state != State::kBound && id.state != State::kListening) return EINVAL;
  if (PortIsTaken(id, id.route.source, /*listen=*/true)) return EADDRINUSE;
  id.backlog = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  Enter(id, State::kListening);
  return 0;
}

CmService::Id* CmService::FindListener(const Id& caller) const {
  const CmAddress& wanted = caller.route.destination;
  const std::optional<PortInfo> port = PortWith(wanted);
  Id* best = nullptr;
  for (const auto& [handle, id] : ids_) {
    const CmAddress& held = id->route.source;
    if (id->state != State::kListening || held.port() != wanted.port() ||
        id->port_space != caller.port_space ||
        (port && port->host != id->host)) {
      continue;
    }
    const bool family_fits =
        !id->one_family || held.ip.any.sa_family == wanted.ip.any.sa_family;
    if (!(held.IsWildcard() ? family_fits : held.SameIp(wanted))) continue;
    if (best == nullptr || id->host == caller.host) best = id.get();
  }
  return best;
}

int CmService::ResolveAddress(Id& id, const CmMessage& message) {
  CmAddress destination = message.destination;
  if (destination.empty()) return EINVAL;
  if (id.state == State::kIdle) {
    CmAddress source = message.source;
    if (source.empty()) source.ip.any.sa_family = destination.ip.any.sa_family;
    if (const int error = Bind(id, source); error != 0) return error;
  }
  CmAddress& source = id.route.source;
  if (id.state != State::kBound ||
      source.ip.any.sa_family != destination.ip.any.sa_family) {
    return EINVAL;
  }
  const std::optional<PortInfo> own = PortOf(id.host, source);
  const std::optional<PortInfo> named = PortWith(destination);
  const bool on_machine = destination.on_machine || destination.IsWildcard();
  id.route.destination = destination;
  if (!own || !(named || on_machine || destination.IsMulticast())) {
    Raise(id, {.type = RDMA_CM_EVENT_ADDR_ERROR,
               .status = own ? -EHOSTUNREACH : -ENODEV});
    return 0;
  }
  if (source.IsWildcard()) {
    const uint16_t port = source.port();
    if (!named && !destination.IsMulticast()) {
      source = destination;
    } else if (source.ip.any.sa_family == AF_INET) {
      source.AssignIpv4(own->ipv4);
    }
    source.set_port(port);
  }
  Attach(id, *own);
  // The request finds its listener afresh, so this is only a forecast.
  const Id* listener = FindListener(id);
  const PortInfo far =
      (listener != nullptr ? PortOf(listener->host, destination) : named)
          .value_or(*own);
  id.route.destination_gid = far.gid;
  id.route.destination_lid = far.lid;
  Enter(id, State::kAddressResolved);
  Raise(id, {.type = RDMA_CM_EVENT_ADDR_RESOLVED});
  return 0;
}

int CmService::ResolveRoute(Id& id) {
  if (id.state != State::kAddressResolved) return EINVAL;
  id.route.has_path = true;
  Enter(id, State::kRouteResolved);
  Raise(id, {.type = RDMA_CM_EVENT_ROUTE_RESOLVED});
  return 0;
}

ibv_ah_attr CmService::PathOf(const Id& id) const {
  const std::optional<PortInfo> port = PortOf(id.host, id.route.source);
  return {
      .grh = {.dgid = id.route.destination_gid,
              .sgid_index = static_cast<uint8_t>(port ? port->gid_index : 0),
              .hop_limit = kHopLimit,
              .traffic_class = id.traffic_class},
      .dlid = id.route.destination_lid,
      .is_global = id.route.source_lid == 0,
      .port_num = id.route.port};
}

int CmService::JoinMulticast(Id& id, const CmMessage& message) {
  if (!id.datagram() || id.route.port == 0 || message.destination.empty() ||
      (id.state != State::kBound && id.state != State::kAddressResolved)) {
    return EINVAL;
  }
  CmEvent event = {.type = RDMA_CM_EVENT_MULTICAST_JOIN,
                   .cookie = message.value,
                   .address = PathOf(id)};
  ibv_gid& group = event.address.grh.dgid;
  group = message.destination.gid();
  if (group.raw[0] != 0xff) {
    group.raw[0] = 0xff;
    group.raw[1] = 0x0e;
  }
  event.address.is_global = 1;
  event.address.dlid = id.route.source_lid == 0 ? 0 : kMulticastLid;
  event.parameters.conn.qp_num = kMulticastQpn;
  Raise(id, event);
  return 0;
}

}  // namespace faultline::sim::remote
