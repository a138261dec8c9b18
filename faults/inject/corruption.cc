#include "faults/inject/corruption.h"

#include <arpa/inet.h>

namespace faultline::faults {
namespace {

// Another opcode of the same queue.
ibv_wc_opcode SiblingOpcode(ibv_wc_opcode opcode) {
  switch (opcode) {
    case IBV_WC_RECV:
      return IBV_WC_RECV_RDMA_WITH_IMM;
    case IBV_WC_RECV_RDMA_WITH_IMM:
      return IBV_WC_RECV;
    case IBV_WC_RDMA_WRITE:
      return IBV_WC_RDMA_READ;
    default:
      return IBV_WC_RDMA_WRITE;
  }
}

}  // namespace

void Corrupt(WcField field, Lie lie, const Neighbours& neighbours, ibv_wc& wc) {
  const bool wild = lie == Lie::kWild;
  switch (field) {
    case WcField::kWrId: {
      const uint64_t previous = neighbours.previous_wr_id.value_or(wc.wr_id);
      const uint64_t nearby = previous != wc.wr_id ? previous : wc.wr_id + 1;
      // A wild one is neither a small index nor an address that could be
      // mapped.
      wc.wr_id = wild ? wc.wr_id ^ 0xa5a5'a5a5'a5a5'a5a5 : nearby;
      break;
    }
    case WcField::kOpcode:
      // 0x5a is no opcode, yet within the range that the enumeration holds.
      wc.opcode =
          wild ? static_cast<ibv_wc_opcode>(0x5a) : SiblingOpcode(wc.opcode);
      break;
    case WcField::kWcFlags:
      wc.wc_flags = wild ? ~wc.wc_flags : wc.wc_flags ^ IBV_WC_WITH_IMM;
      break;
    case WcField::kByteLen: {
      const uint32_t nearby = wc.byte_len == 0 ? 1 : wc.byte_len - 1;
      wc.byte_len = wild ? wc.byte_len ^ 0xf000'0000 : nearby;
      break;
    }
    case WcField::kImmData:
      wc.imm_data = wild ? ~wc.imm_data : htonl(ntohl(wc.imm_data) + 1);
      break;
    case WcField::kQpNum: {
      const uint32_t other = neighbours.other_qp_num;
      const uint32_t nearby = other != 0 ? other : wc.qp_num + 1;
      // Real ones have 24 bits.
      wc.qp_num = wild ? wc.qp_num ^ 0xa5a5'a5a5 : nearby;
      break;
    }
  }
}

}  // namespace faultline::faults
