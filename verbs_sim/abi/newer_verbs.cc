// The functions of IBVERBS_1.15 and later, as libibverbs has them for a
// provider with no support of its own. Our verbs.h may be older than they are,
// so this file has its own types for them, and names them by label.
#include <infiniband/verbs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "verbs_sim/abi/c_errors.h"

#define FAULTLINE_NEWER(Result, name, parameters) \
  Result newer_##name parameters __asm__(#name);  \
  Result newer_##name parameters

namespace faultline::abi {

// What an ibv_buf, which is opaque, stands for.
struct AllocatedBuf {
  ibv_pd* pd;
  void* addr;
  size_t size;
};

// ibv_mr_init_attr. It has grown, so a member is there only if the mask says.
struct MrInitAttr {
  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
  int fd;
  uint64_t fd_offset;
  void* dmah;
  const AllocatedBuf* buf;
};

namespace {

// The bits of its comp_mask.
constexpr uint64_t kIova = 1, kAddr = 2, kFd = 4, kFdOffset = 8, kBuf = 32;

bool FitsItsBuf(const ibv_pd* pd, const MrInitAttr& attr) {
  const AllocatedBuf* buf = attr.buf;
  if (buf == nullptr || buf->pd != pd) return false;
  const uintptr_t offset = reinterpret_cast<uintptr_t>(attr.addr) -
                           reinterpret_cast<uintptr_t>(buf->addr);
  return offset <= buf->size && attr.length <= buf->size - offset;
}

}  // namespace

FAULTLINE_NEWER(ibv_mr*, ibv_reg_mr_ex, (ibv_pd * pd, const MrInitAttr* attr)) {
  const uint64_t mask = attr->comp_mask;
  if ((mask & ~(kIova | kAddr | kFd | kFdOffset | kBuf)) != 0) {
    return NullWith(EOPNOTSUPP);
  }
  if (mask == (kFd | kFdOffset | kIova)) {
    return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova,
                             attr->fd, attr->access);
  }
  if ((mask & (kAddr | kFd | kFdOffset)) != kAddr ||
      ((mask & kBuf) != 0 && !FitsItsBuf(pd, *attr))) {
    return NullWith(EINVAL);
  }
  if ((mask & kIova) == 0) {
    return (ibv_reg_mr)(pd, attr->addr, attr->length, attr->access);
  }
  return ibv_reg_mr_iova2(pd, attr->addr, attr->length, attr->iova,
                          attr->access);
}

FAULTLINE_NEWER(void*, ibv_alloc_buf,
                (ibv_pd * pd, size_t size, AllocatedBuf** buf)) {
  void* addr = nullptr;
  const int error = posix_memalign(&addr, sysconf(_SC_PAGESIZE), size);
  if (error != 0) return NullWith(error);
  *buf = new AllocatedBuf{pd, addr, size};
  return addr;
}

FAULTLINE_NEWER(void, ibv_free_buf, (AllocatedBuf * buf)) {
  std::free(buf->addr);
  delete buf;
}

FAULTLINE_NEWER(ibv_mr*, ibv_reg_buf_mr,
                (ibv_pd * pd, const AllocatedBuf* buf, void* addr,
                 size_t length, int access)) {
  const MrInitAttr attr = {.length = length,
                           .access = access,
                           .comp_mask = kAddr | kBuf,
                           .addr = addr,
                           .buf = buf};
  return newer_ibv_reg_mr_ex(pd, &attr);
}

// No buffer is backed by a dma-buf.
FAULTLINE_NEWER(int, ibv_export_buf_dmabuf_fd, ()) {
  return MinusOneIf(ENODATA);
}

FAULTLINE_NEWER(int, ibv_dm_export_dmabuf_fd, ()) {
  return MinusOneIf(EOPNOTSUPP);
}

FAULTLINE_NEWER(int, _ibv_query_comp_cntr_caps,
                (ibv_context*, void* caps, size_t size)) {
  std::memset(caps, 0, size);
  return EOPNOTSUPP;
}

// clang-format off
FAULTLINE_NEWER(void*, ibv_alloc_dmah, ()) { return NullWith(EOPNOTSUPP); }
FAULTLINE_NEWER(void*, ibv_create_comp_cntr, ()) { return NullWith(EOPNOTSUPP); }
FAULTLINE_NEWER(int, ibv_dealloc_dmah, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_destroy_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_inc_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_inc_err_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_qp_attach_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_query_port_speed, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_read_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_read_err_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_set_comp_cntr, ()) { return EOPNOTSUPP; }
FAULTLINE_NEWER(int, ibv_set_err_comp_cntr, ()) { return EOPNOTSUPP; }
// clang-format on

FAULTLINE_NEWER(const char*, ibv_wr_opcode_str, (unsigned int opcode)) {
  static constexpr std::array kWords = {"rdma-write",
                                        "rdma-write-with-imm",
                                        "send",
                                        "send-with-imm",
                                        "rdma-read",
                                        "atomic-cmp-and-swp",
                                        "atomic-fetch-and-add",
                                        "local-inv",
                                        "bind-mw",
                                        "send-with-inv",
                                        "tso",
                                        "driver1",
                                        "unknown",
                                        "unknown",
                                        "flush",
                                        "atomic-write"};
  return opcode < kWords.size() ? kWords[opcode] : "unknown";
}

}  // namespace faultline::abi

#undef FAULTLINE_NEWER
