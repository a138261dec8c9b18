// GIDs, and the global route header that carries them.
#ifndef FAULTLINE_VERBS_SIM_WIRE_ADDRESS_H_
#define FAULTLINE_VERBS_SIM_WIRE_ADDRESS_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>

namespace faultline::sim::nic {

inline constexpr uint32_t kGrhBytes = 40;
inline constexpr uint16_t kFirstMulticastLid = 0xc000;

// Every port has an IPv4 address, here in host byte order, and both of its GIDs
// end in it. So routing needs no table.
ibv_gid MappedGid(uint32_t ipv4);
ibv_gid LinkLocalGid(uint32_t ipv4);
// The address that either form was made from.
std::optional<uint32_t> AddressInGid(const ibv_gid& gid);

bool SameGid(const ibv_gid& a, const ibv_gid& b);
bool IsMapped(const ibv_gid& gid);
bool IsMulticast(const ibv_gid& gid);
std::string FormatGid(const ibv_gid& gid);

// The first 40 bytes of a datagram's receive buffer. RoCE v2 over IPv4 puts the
// IP header in the last 20.
ibv_grh MakeGrh(const ibv_gid& source, const ibv_global_route& route,
                bool roce_v2, uint32_t payload_bytes);

// What mlx5 puts in a datagram's `sl`, and UCX reads there: 0 for RoCE v1, 1
// for IPv6 and 2 for IPv4.
uint8_t RocePacketType(const ibv_gid& source, ibv_gid_type type);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_WIRE_ADDRESS_H_
