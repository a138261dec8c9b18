// The exported functions of libibverbs that are built from other verbs, or that
// stand for something that the table does not have.
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/ip.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"

namespace {

constexpr size_t kIpv4InGid = 12;

template <typename Object>
Object* NotImportable() {
  errno = EOPNOTSUPP;
  return nullptr;
}

int FailWith(int error) {
  errno = error;
  return -1;
}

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

extern "C" {

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc,
                        ibv_grh* grh, ibv_ah_attr* attr) {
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
  if (index < 0) return FailWith(ENOENT);
  attr->grh.sgid_index = static_cast<uint8_t>(index);
  return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh,
                              uint8_t port) {
  ibv_ah_attr attr;
  if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) != 0)
    return nullptr;
  return ibv_create_ah(pd, &attr);
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  __be16 entry;
  for (int index = 0; ibv_query_pkey(context, port, index, &entry) == 0;
       ++index) {
    if (entry == pkey) return index;
  }
  return -1;
}

// Private to rdma-core, but its own tools call it. Gives 1 for RoCE v2 and
// otherwise 0, also for an empty slot.
int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned int index,
                       int* type) {
  ibv_gid_entry entry = {};
  const int error = ibv_query_gid_ex(context, port, index, &entry, 0);
  if (error != 0 && error != ENODATA) return FailWith(error);
  *type = error == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  return 0;
}

// The N of uverbsN.
int ibv_get_device_index(ibv_device* device) {
  int index;
  return std::sscanf(device->dev_name, "uverbs%9d", &index) == 1 ? index : -1;
}

const char* ibv_get_sysfs_path() { return "/sys"; }

// Returns the length of the text, which is terminated and has no final newline.
int ibv_read_sysfs_file(const char* directory, const char* file, char* text,
                        size_t size) {
  const int fd =
      open(absl::StrCat(directory, "/", file).c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  ssize_t length = read(fd, text, size);
  close(fd);
  if (length <= 0) return static_cast<int>(length);
  if (text[length - 1] == '\n') --length;
  if (static_cast<size_t>(length) == size) return FailWith(EOVERFLOW);
  text[length] = '\0';
  return static_cast<int>(length);
}

// As on Linux 5.12 and later, a fork does not disturb registered memory.
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void*, size_t) { return 0; }
int ibv_dofork_range(void*, size_t) { return 0; }

// Promises no order among the bytes of a message.
int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t) { return 0; }

int ibv_set_ece(ibv_qp*, ibv_ece*) { return errno = EOPNOTSUPP; }
int ibv_query_ece(ibv_qp*, ibv_ece*) { return errno = EOPNOTSUPP; }
int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*,
                                uint8_t[ETHERNET_LL_SIZE], uint16_t*) {
  return -(errno = EOPNOTSUPP);
}

ibv_context* ibv_import_device(int) { return NotImportable<ibv_context>(); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) {
  return NotImportable<ibv_pd>();
}
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return NotImportable<ibv_mr>(); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) {
  return NotImportable<ibv_dm>();
}
void ibv_unimport_pd(ibv_pd*) {}
void ibv_unimport_mr(ibv_mr*) {}
void ibv_unimport_dm(ibv_dm*) {}

}  // extern "C"
