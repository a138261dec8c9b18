// How a request's opcode shows in its completion.
#ifndef FAULTLINE_TRANSPORT_VERBS_OPCODES_H_
#define FAULTLINE_TRANSPORT_VERBS_OPCODES_H_

#include <infiniband/verbs.h>

namespace faultline {

// Takes a number, since a caller's request may hold any.
constexpr ibv_wc_opcode CompletionOpcode(int request_opcode) {
  switch (request_opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    case IBV_WR_BIND_MW:
      return IBV_WC_BIND_MW;
    case IBV_WR_LOCAL_INV:
      return IBV_WC_LOCAL_INV;
    default:
      return IBV_WC_SEND;
  }
}

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_OPCODES_H_
