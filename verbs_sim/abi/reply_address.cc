#include "verbs_sim/abi/reply_address.h"

#include <arpa/inet.h>
#include <netinet/ip.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "verbs_sim/abi/c_errors.h"

namespace faultline::abi {
namespace {

constexpr size_t kIpv4InGid = 12;

ibv_gid GidOfIpv4(uint32_t address) {
  ibv_gid gid = {};
  gid.raw[kIpv4InGid - 2] = gid.raw[kIpv4InGid - 1] = 0xff;
  std::memcpy(gid.raw + kIpv4InGid, &address, sizeof(address));
  return gid;
}

// Over RoCE v2 with IPv4, the last 20 bytes of the GRH's space hold an IPv4
// header and the first 20 are undefined, so only its checksum tells.
bool ReadIpv4Header(const ibv_grh& grh, iphdr& header) {
  uint16_t words[sizeof(iphdr) / 2];
  std::memcpy(words, reinterpret_cast<const char*>(&grh + 1) - sizeof(words),
              sizeof(words));
  std::memcpy(&header, words, sizeof(header));
  if (header.version != 4 || header.ihl != sizeof(header) / 4) return false;
  if (ntohl(grh.version_tclass_flow) >> 28 != 6) return true;
  uint32_t sum = 0;
  for (const uint16_t word : words) sum += word;
  return sum % 0xffff == 0;
}

// The index of `gid`, preferring one of the type that the packet came by; or
// -1.
int FindGid(ibv_context* context, uint8_t port, const ibv_gid& gid,
            bool over_udp) {
  ibv_port_attr attr;
  if (ibv_query_port(context, port, &attr) != 0) return -1;
  int found = -1;
  for (int index = 0; index < attr.gid_tbl_len; ++index) {
    ibv_gid_entry entry;
    if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0 ||
        std::memcmp(&entry.gid, &gid, sizeof(gid)) != 0) {
      continue;
    }
    if ((entry.gid_type == IBV_GID_TYPE_ROCE_V2) == over_udp) return index;
    found = index;
  }
  return found;
}

}  // namespace

int InitAhFromWc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh,
                 ibv_ah_attr* attr) {
  *attr = {.dlid = wc->slid,
           .sl = wc->sl,
           .src_path_bits = wc->dlid_path_bits,
           .port_num = port};
  if ((wc->wc_flags & IBV_WC_GRH) == 0) return 0;
  attr->is_global = 1;
  int index;
  if (iphdr ipv4; ReadIpv4Header(*grh, ipv4)) {
    attr->grh = {.dgid = GidOfIpv4(ipv4.saddr),
                 .hop_limit = ipv4.ttl,
                 .traffic_class = ipv4.tos};
    index = FindGid(context, port, GidOfIpv4(ipv4.daddr), true);
  } else {
    const uint32_t word = ntohl(grh->version_tclass_flow);
    attr->grh = {.dgid = grh->sgid,
                 .flow_label = word & 0xfffff,
                 .hop_limit = grh->hop_limit,
                 .traffic_class = static_cast<uint8_t>(word >> 20)};
    index = FindGid(context, port, grh->dgid, grh->next_hdr == IPPROTO_UDP);
  }
  if (index < 0) return MinusOneIf(ENOENT);
  attr->grh.sgid_index = static_cast<uint8_t>(index);
  return 0;
}

}  // namespace faultline::abi
