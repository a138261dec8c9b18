#include "verbs_sim/cm/protocol.h"

#include <cstring>
#include <string>
#include <vector>

#include "transport/verbs/names.h"

namespace faultline::sim {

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
                                        "rdma_get_request",
                                        "a refused call",
                                        "rdma_ack_cm_event",
                                        "rdma_destroy_id"};
  static_assert(kNames.size() == static_cast<size_t>(CmOp::kReportUnacked) + 1);
  return kNames[static_cast<size_t>(op)];
}

void TraceCmCall(TraceSink& sink, TraceEvent line, int process, CmCall call,
                 int error) {
  const std::string error_name = kErrnoNames.Name(error);
  std::vector<TraceField> fields = {
      {"function", kCmCallNames.Find(static_cast<int>(call))}};
  if (process > 1) fields.push_back({"process", int64_t{process}});
  if (error != 0) fields.push_back({"errno", absl::string_view(error_name)});
  line.kind = "cm_call";
  line.fields = fields;
  sink.Write(line);
}

bool CmAddress::Assign(const sockaddr* address) {
  *this = {};
  if (address == nullptr) return true;
  ip.any.sa_family = address->sa_family;
  std::memcpy(&ip, address, size());
  return size() != 0 || empty();
}

CmAddress CmAddress::Ipv4(uint32_t address) {
  CmAddress made;
  made.ip.v4.sin_family = AF_INET;
  made.ip.v4.sin_addr.s_addr = htonl(address);
  return made;
}

socklen_t CmAddress::size() const {
  if (family() == AF_INET) return sizeof(ip.v4);
  return family() == AF_INET6 ? sizeof(ip.v6) : 0;
}

ibv_gid CmAddress::gid() const {
  ibv_gid gid = {};
  if (family() == AF_INET6) {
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
  return family() == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&ip.v6.sin6_addr)
                              : ip.v4.sin_addr.s_addr == INADDR_ANY;
}

bool CmAddress::IsMulticast() const {
  return family() == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&ip.v6.sin6_addr)
                              : IN_MULTICAST(ntohl(ip.v4.sin_addr.s_addr));
}

}  // namespace faultline::sim
