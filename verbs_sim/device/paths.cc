// Also the verbs for address handles and multicast.
#include "verbs_sim/device/paths.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "verbs_sim/device/host_verbs.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/wire/address.h"

namespace faultline::sim::nic {
namespace {

bool ChooseSourceGid(Call& call, Port& port, Path& path) {
  const int index = path.attr.grh.sgid_index;
  if (!call.InRange("sgid_index", index, 0,
                    port.device->profile.gid_table_len - 1)) {
    return false;
  }
  const GidSlot* slot = port.FindGid(index);
  if (slot == nullptr) {
    return call.Deny(ENODATA, "sgid_index ", index, " is not in use");
  }
  if (slot->interface != GidSlot::Interface::kOwn) {
    return call.Deny(ENETUNREACH, "sgid_index ", index, " is ",
                     FormatGid(slot->gid), ", which belongs to ",
                     slot->interface == GidSlot::Interface::kForeign
                         ? "another network namespace"
                         : "the untagged interface",
                     " and has no route to the fabric");
  }
  path.source_gid = slot->gid;
  path.gid_type = slot->type;
  path.uses_main_gid = slot == &port.main_gid();
  path.gid_moves = port.gid_moves;
  return true;
}

// On RoCE the kernel finds the peer's Ethernet address during the call.
bool FindNeighbour(Call& call, Path& path) {
  const ibv_gid& gid = path.attr.grh.dgid;
  if (SameGid(gid, {})) return call.Deny(EINVAL, "dgid is zero");
  if (IsMulticast(gid)) return true;
  if (IsMapped(gid) != IsMapped(path.source_gid)) {
    return call.Deny(EINVAL, "dgid ", FormatGid(gid), " and the source GID ",
                     FormatGid(path.source_gid), " are of different families");
  }
  path.destination = call.process().node.network.PortAt(path.attr, false);
  if (path.destination == nullptr) {
    return call.Deny(ETIMEDOUT, "no port has the dgid ", FormatGid(gid));
  }
  return path.source->SharesFabricWith(*path.destination) ||
         call.Deny(ETIMEDOUT, "the dgid ", FormatGid(gid),
                   " is on another fabric");
}

Qp* FindGroupMember(Call& call, const ibv_qp* handle, const ibv_gid* gid) {
  Qp* qp = call.Find<Qp>(handle);
  if (qp == nullptr || !call.Points(gid, "gid")) return nullptr;
  if (qp->type == IBV_QPT_UD && IsMulticast(*gid)) return qp;
  call.Deny(EINVAL, "multicast needs a UD QP and a multicast GID");
  return nullptr;
}

bool GroupHasRoom(Call& call, const Qp& qp, const ibv_gid& gid) {
  const auto others_here = [&](const Wire::Group& group) {
    return static_cast<uint64_t>(std::count_if(
        group.members.begin(), group.members.end(), [&](const Qp* member) {
          return &member->device == &qp.device &&
                 (member != &qp || !SameGid(group.gid, gid));
        }));
  };
  uint64_t other_groups = 0;
  for (const Wire::Group& group : qp.network.wire().groups()) {
    if (!SameGid(group.gid, gid)) {
      other_groups += others_here(group) != 0 ? 1 : 0;
    } else if (others_here(group) >= qp.profile().max_mcast_qp_attach) {
      return call.Deny(ENOMEM, "the group has max_mcast_qp_attach QPs");
    }
  }
  return other_groups < qp.profile().max_mcast_grp ||
         call.Deny(ENOMEM, "the device is in max_mcast_grp groups");
}

}  // namespace

Port* FindPort(Call& call, const Device& device, uint32_t number) {
  Port* port = device.port(number);
  if (port == nullptr) call.Deny(EINVAL, device.name, " has no port ", number);
  return port;
}

bool ResolvePath(Call& call, const Device& device, const ibv_ah_attr& address,
                 Path& path) {
  path = {.attr = address};
  path.source = FindPort(call, device, address.port_num);
  if (path.source == nullptr ||
      (address.is_global != 0 && !ChooseSourceGid(call, *path.source, path))) {
    return false;
  }
  if (path.source->infiniband) {
    path.destination = device.node.network.PortAt(address, true);
    return true;
  }
  if (address.is_global == 0) {
    return call.Deny(EINVAL, "RoCE needs an address with is_global set");
  }
  return FindNeighbour(call, path);
}

ibv_ah* HostVerbs::CreateAh(ibv_pd* pd, ibv_ah_attr* attr) {
  Call call(process_, Verb::kCreateAh);
  Pd* domain = call.Find<Pd>(pd);
  Path path;
  if (domain == nullptr || !call.Points<const ibv_ah_attr>(attr, "attr") ||
      !ResolvePath(call, domain->device, *attr, path) ||
      !call.HasRoom(domain->device, Ah::kKind, domain->profile().max_ah)) {
    return call.failure();
  }
  Ah& ah = call.Make<Ah>(*domain->context);
  ah.Hold(*domain);
  ah.pd = domain;
  ah.path = path;
  ah.abi.pd = pd;
  return &ah.abi;
}

int HostVerbs::DestroyAh(ibv_ah* ah) {
  return Call(process_, Verb::kDestroyAh).DestroyHandle<Ah>(ah);
}

int HostVerbs::AttachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  Call call(process_, Verb::kAttachMcast);
  Qp* member = FindGroupMember(call, qp, gid);
  if (member == nullptr || !GroupHasRoom(call, *member, *gid) ||
      (member->device.ports.front()->infiniband &&
       !call.InRange("the multicast LID", lid, kFirstMulticastLid, 0xfffe))) {
    return call.failure();
  }
  member->network.wire().Join(*member, *gid);
  return 0;
}

int HostVerbs::DetachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  Call call(process_, Verb::kDetachMcast);
  Qp* member = FindGroupMember(call, qp, gid);
  if (member == nullptr) return call.failure();
  if (member->network.wire().Leave(*member, *gid)) return 0;
  return call.Refuse(EINVAL, "it is not attached to ", FormatGid(*gid));
}

}  // namespace faultline::sim::nic
