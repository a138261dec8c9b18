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

void CorruptPlausibly(WcField field, const Neighbours& neighbours, ibv_wc& wc) {
  switch (field) {
    case WcField::kWrId: {
      const uint64_t previous = neighbours.previous_wr_id.value_or(wc.wr_id);
      wc.wr_id = previous != wc.wr_id ? previous : wc.wr_id + 1;
      break;
    }
    case WcField::kOpcode:
      wc.opcode = SiblingOpcode(wc.opcode);
      break;
    case WcField::kWcFlags:
      wc.wc_flags ^= IBV_WC_WITH_IMM;
      break;
    case WcField::kByteLen:
      wc.byte_len = wc.byte_len == 0 ? 1 : wc.byte_len - 1;
      break;
    case WcField::kImmData:
      wc.imm_data = htonl(ntohl(wc.imm_data) + 1);
      break;
    case WcField::kQpNum:
      wc.qp_num = neighbours.other_qp_num != 0 ? neighbours.other_qp_num
                                               : wc.qp_num + 1;
      break;
  }
}

void CorruptWildly(WcField field, ibv_wc& wc) {
  switch (field) {
    case WcField::kWrId:
      // Neither a small index nor an address that could be mapped.
      wc.wr_id ^= 0xa5a5'a5a5'a5a5'a5a5;
      break;
    case WcField::kOpcode:
      // No opcode, yet within the range of values that the enumeration holds.
      wc.opcode = static_cast<ibv_wc_opcode>(0x5a);
      break;
    case WcField::kWcFlags:
      wc.wc_flags = ~wc.wc_flags;
      break;
    case WcField::kByteLen:
      wc.byte_len ^= 0xf000'0000;
      break;
    case WcField::kImmData:
      wc.imm_data = ~wc.imm_data;
      break;
    case WcField::kQpNum:
      wc.qp_num ^= 0xa5a5'a5a5;  // Real ones have 24 bits.
      break;
  }
}

}  // namespace

void Corrupt(WcField field, Lie lie, const Neighbours& neighbours, ibv_wc& wc) {
  if (lie == Lie::kWild) {
    CorruptWildly(field, wc);
  } else {
    CorruptPlausibly(field, neighbours, wc);
  }
}

}  // namespace faultline::faults
