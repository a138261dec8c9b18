#include "verbs_sim/wire/protocol.h"

#include <infiniband/opcode.h>
#include <infiniband/verbs.h>

#include <cstdint>

namespace faultline::sim::nic {
namespace {

// Sends and writes each have First, Middle, Last, Last with immediate, Only and
// Only with immediate, in that order.
int PositionInMessage(const Headers& headers) {
  if (!headers.last) return headers.first ? 0 : 1;
  return (headers.first ? 4 : 2) + (HasImmediate(headers.operation) ? 1 : 0);
}

int RequestOpcode(const Headers& headers) {
  constexpr int kSendLastWithInvalidate = 0x16;
  constexpr int kSendOnlyWithInvalidate = 0x17;
  const ibv_wr_opcode operation = headers.operation;
  if (operation == IBV_WR_RDMA_READ) return IBV_OPCODE_RDMA_READ_REQUEST;
  if (operation == IBV_WR_ATOMIC_CMP_AND_SWP) return IBV_OPCODE_COMPARE_SWAP;
  if (operation == IBV_WR_ATOMIC_FETCH_AND_ADD) return IBV_OPCODE_FETCH_ADD;
  if (operation == IBV_WR_SEND_WITH_INV && headers.last) {
    return headers.first ? kSendOnlyWithInvalidate : kSendLastWithInvalidate;
  }
  return PositionInMessage(headers) + (IsWrite(operation)
                                           ? IBV_OPCODE_RDMA_WRITE_FIRST
                                           : IBV_OPCODE_SEND_FIRST);
}

int ResponseOpcode(const Headers& headers) {
  if (IsAtomic(headers.operation)) return IBV_OPCODE_ATOMIC_ACKNOWLEDGE;
  if (headers.first) {
    return headers.last ? IBV_OPCODE_RDMA_READ_RESPONSE_ONLY
                        : IBV_OPCODE_RDMA_READ_RESPONSE_FIRST;
  }
  return headers.last ? IBV_OPCODE_RDMA_READ_RESPONSE_LAST
                      : IBV_OPCODE_RDMA_READ_RESPONSE_MIDDLE;
}

}  // namespace

int64_t AckTimeout(uint8_t code) {
  return code == 0 ? 0 : int64_t{4096} << (code & 31);
}

int64_t RnrDelay(uint8_t code) {
  // In units of 10 us: 1, 2, 3, 4, 6, 8, 12, ..., and code 0 stands for 32.
  constexpr int64_t kUnit = 10'000;
  const int step = (code & 31) == 0 ? 32 : code & 31;
  if (step == 1) return kUnit;
  return (kUnit * (2 + step % 2)) << (step / 2 - 1);
}

uint8_t WireOpcode(const Headers& headers) {
  int opcode = IBV_OPCODE_ACKNOWLEDGE;
  if (headers.role == PacketRole::kRequest) opcode = RequestOpcode(headers);
  if (headers.role == PacketRole::kResponse) opcode = ResponseOpcode(headers);
  if (headers.service == IBV_QPT_UC) opcode += IBV_OPCODE_UC;
  if (headers.service == IBV_QPT_UD) opcode += IBV_OPCODE_UD;
  return static_cast<uint8_t>(opcode);
}

}  // namespace faultline::sim::nic
