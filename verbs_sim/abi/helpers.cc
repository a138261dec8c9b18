// The exported functions of libibverbs that are built from other verbs, or that
// stand for something that the table does not have.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"
#include "verbs_sim/abi/c_errors.h"
#include "verbs_sim/abi/reply_address.h"

using faultline::abi::MinusOneIf;
using faultline::abi::NullWith;

extern "C" {

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc,
                        ibv_grh* grh, ibv_ah_attr* attr) {
  return faultline::abi::InitAhFromWc(context, port, wc, grh, attr);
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
  if (error != 0 && error != ENODATA) return MinusOneIf(error);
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
  if (static_cast<size_t>(length) == size) return MinusOneIf(EOVERFLOW);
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

ibv_context* ibv_import_device(int) { return NullWith(EOPNOTSUPP); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return NullWith(EOPNOTSUPP); }
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return NullWith(EOPNOTSUPP); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return NullWith(EOPNOTSUPP); }
void ibv_unimport_pd(ibv_pd*) {}
void ibv_unimport_mr(ibv_mr*) {}
void ibv_unimport_dm(ibv_dm*) {}

}  // extern "C"
