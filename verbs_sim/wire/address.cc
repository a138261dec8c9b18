#include "verbs_sim/wire/address.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <netinet/ip.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

namespace faultline::sim::nic {
namespace {

constexpr int kPrefixBytes = 12;
constexpr uint8_t kMappedPrefix[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr uint8_t kLinkLocalPrefix[] = {0xfe, 0x80, 0, 0, 0,    0,
                                        0,    0,    2, 0, 0xfa, 0x17};

ibv_gid JoinGid(const uint8_t* prefix, uint32_t ipv4) {
  ibv_gid gid;
  const uint32_t tail = htonl(ipv4);
  std::memcpy(gid.raw, prefix, kPrefixBytes);
  std::memcpy(gid.raw + kPrefixBytes, &tail, sizeof tail);
  return gid;
}

uint32_t TailOf(const ibv_gid& gid) {
  uint32_t tail = 0;
  std::memcpy(&tail, gid.raw + kPrefixBytes, sizeof tail);
  return ntohl(tail);
}

uint16_t ChecksumOf(const iphdr& header) {
  uint16_t words[sizeof header / 2];
  std::memcpy(words, &header, sizeof header);
  uint32_t sum = 0;
  for (const uint16_t word : words) sum += word;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(~sum);
}

}  // namespace

ibv_gid MappedGid(uint32_t ipv4) { return JoinGid(kMappedPrefix, ipv4); }
ibv_gid LinkLocalGid(uint32_t ipv4) { return JoinGid(kLinkLocalPrefix, ipv4); }

std::optional<uint32_t> AddressInGid(const ibv_gid& gid) {
  if (!IsMapped(gid) &&
      std::memcmp(gid.raw, kLinkLocalPrefix, kPrefixBytes) != 0) {
    return std::nullopt;
  }
  return TailOf(gid);
}

bool SameGid(const ibv_gid& a, const ibv_gid& b) {
  return std::memcmp(a.raw, b.raw, sizeof a.raw) == 0;
}

bool IsMapped(const ibv_gid& gid) {
  return std::memcmp(gid.raw, kMappedPrefix, kPrefixBytes) == 0;
}

bool IsMulticast(const ibv_gid& gid) {
  return gid.raw[0] == 0xff || (IsMapped(gid) && IN_MULTICAST(TailOf(gid)));
}

std::string FormatGid(const ibv_gid& gid) {
  char text[INET6_ADDRSTRLEN];
  return inet_ntop(AF_INET6, gid.raw, text, sizeof text);
}

uint8_t RocePacketType(const ibv_gid& source, ibv_gid_type type) {
  if (type != IBV_GID_TYPE_ROCE_V2) return 0;
  return IsMapped(source) ? 2 : 1;
}

ibv_grh MakeGrh(const ibv_gid& source, const ibv_global_route& route,
                bool roce_v2, uint32_t payload_bytes) {
  constexpr uint32_t kTransportBytes = 12 + 8 + 4;  // BTH, DETH and ICRC.
  constexpr uint32_t kUdpBytes = 8;
  constexpr uint8_t kNextIsTransport = 0x1b;
  const uint32_t bytes =
      ((payload_bytes + 3) & ~3U) + kTransportBytes + (roce_v2 ? kUdpBytes : 0);
  ibv_grh grh = {};
  if (roce_v2 && IsMapped(source)) {
    iphdr header = {};
    header.version = 4;
    header.ihl = sizeof header / 4;
    header.tos = route.traffic_class;
    header.tot_len = htons(static_cast<uint16_t>(bytes + sizeof header));
    header.frag_off = htons(IP_DF);
    header.ttl = route.hop_limit;
    header.protocol = IPPROTO_UDP;
    header.saddr = htonl(TailOf(source));
    header.daddr = htonl(TailOf(route.dgid));
    header.check = ChecksumOf(header);
    std::memcpy(reinterpret_cast<char*>(&grh) + kGrhBytes - sizeof header,
                &header, sizeof header);
    return grh;
  }
  grh.version_tclass_flow = htonl(6U << 28 | route.traffic_class << 20 |
                                  (route.flow_label & 0xfffff));
  grh.paylen = htons(static_cast<uint16_t>(bytes));
  grh.next_hdr = roce_v2 ? uint8_t{IPPROTO_UDP} : kNextIsTransport;
  grh.hop_limit = route.hop_limit;
  grh.sgid = source;
  grh.dgid = route.dgid;
  return grh;
}

}  // namespace faultline::sim::nic
