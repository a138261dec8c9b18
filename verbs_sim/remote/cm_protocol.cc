#include "verbs_sim/remote/cm_protocol.h"

#include <cstring>

namespace faultline::sim::remote {

const char* NameOf(CmOp op) {
  static constexpr std::array kNames = {"rdma_create_event_channel",
                                        "rdma_destroy_event_channel",
                                        "rdma_get_cm_event",
                                        "rdma_create_id",
                                        "rdma_destroy_id",
                                        "rdma_migrate_id",
                                        "rdma_set_option",
                                        "rdma_bind_addr",
                                        "rdma_resolve_addr",
                                        "rdma_resolve_route",
                                        "rdma_listen",
                                        "rdma_init_qp_attr",
                                        "rdma_connect",
                                        "rdma_accept",
                                        "rdma_establish",
                                        "rdma_reject",
                                        "rdma_notify",
                                        "rdma_disconnect",
                                        "rdma_join_multicast",
                                        "rdma_leave_multicast",
                                        "rdma_destroy_id"};
  static_assert(kNames.size() == static_cast<size_t>(CmOp::kAwaitAcks) + 1);
  return kNames[static_cast<size_t>(op)];
}

bool CmAddress::Assign(const sockaddr* address) {
  *this = {};
  if (address == nullptr) return true;
  ip.any.sa_family = address->sa_family;
  std::memcpy(&ip, address, size());
  return size() != 0 || empty();
}

void CmAddress::AssignIpv4(uint32_t address) {
  *this = {};
  ip.v4.sin_family = AF_INET;
  ip.v4.sin_addr.s_addr = htonl(address);
}

socklen_t CmAddress::size() const {
  if (ip.any.sa_family == AF_INET) return sizeof(ip.v4);
  return ip.any.sa_family == AF_INET6 ? sizeof(ip.v6) : 0;
}

ibv_gid CmAddress::gid() const {
  ibv_gid gid = {};
  if (ip.any.sa_family == AF_INET6) {
    std::memcpy(gid.raw, &ip.v6.sin6_addr, sizeof(gid.raw));
  } else {
    gid.raw[10] = gid.raw[11] = 0xff;
    std::memcpy(&gid.raw[12], &ip.v4.sin_addr, sizeof(ip.v4.sin_addr));
  }
  return gid;
}

bool CmAddress::SameIp(const CmAddress& other) const {
  const ibv_gid ours = gid();
  const ibv_gid theirs = other.gid();
  return std::memcmp(ours.raw, theirs.raw, sizeof(ours.raw)) == 0;
}

bool CmAddress::IsWildcard() const {
  return ip.any.sa_family == AF_INET6
             ? IN6_IS_ADDR_UNSPECIFIED(&ip.v6.sin6_addr)
             : ip.v4.sin_addr.s_addr == INADDR_ANY;
}

bool CmAddress::IsMulticast() const {
  return ip.any.sa_family == AF_INET6
             ? IN6_IS_ADDR_MULTICAST(&ip.v6.sin6_addr)
             : IN_MULTICAST(ntohl(ip.v4.sin_addr.s_addr));
}

}  // namespace faultline::sim::remote
