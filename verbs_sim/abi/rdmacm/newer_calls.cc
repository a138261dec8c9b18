// The calls of RDMACM_1.4 and 1.5, all refused as by a kernel that lacks them.
// Our headers may or may not declare them, so they are named by label.
#include <cerrno>

#include "verbs_sim/abi/c_errors.h"

namespace faultline::abi::rdmacm {

#define FAULTLINE_UNSUPPORTED_CALL(name) \
  int newer_##name() __asm__(#name);     \
  int newer_##name() { return MinusOneIf(EOPNOTSUPP); }
FAULTLINE_UNSUPPORTED_CALL(rdma_query_addrinfo)
FAULTLINE_UNSUPPORTED_CALL(rdma_resolve_addrinfo)
FAULTLINE_UNSUPPORTED_CALL(rdma_write_cm_event)
FAULTLINE_UNSUPPORTED_CALL(repoll_create)
FAULTLINE_UNSUPPORTED_CALL(repoll_ctl)
FAULTLINE_UNSUPPORTED_CALL(repoll_wait)
#undef FAULTLINE_UNSUPPORTED_CALL

}  // namespace faultline::abi::rdmacm
