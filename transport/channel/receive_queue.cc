#include "transport/channel/receive_queue.h"

#include <algorithm>

#include "transport/channel/shared_receives.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

int ReceiveQueue::Replenish() {
  const auto base = reinterpret_cast<uintptr_t>(buffers_.data);
  const int piece_count = buffers_.data != nullptr ? 1 : 0;
  int error = 0;
  while (HasRoom() && error == 0) {
    ibv_recv_wr chain[kReceiveChain];
    ibv_sge pieces[kReceiveChain];
    // A chain ends where the buffers or the sequence wrap.
    const uint32_t slot = (oldest_ + outstanding()) % slots_;
    const auto sequence = static_cast<uint16_t>(posted_);
    const auto count = static_cast<int>(std::min(
        {slots_ - outstanding(), slots_ - slot,
         uint32_t{UINT16_MAX} + 1 - sequence, uint32_t{kReceiveChain}}));
    ibv_sge piece = {base + size_t{slot} * buffer_bytes_, buffer_bytes_,
                     buffers_.lkey};
    const uint64_t id = first_id_ | sequence;
    for (int i = 0; i < count; ++i) {
      pieces[i] = piece;
      chain[i] = {id + i, chain + i + 1, &pieces[i], piece_count};
      piece.addr += piece.length;
    }
    posted_ += PostReceiveChain(
        chain, count, error, [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
          return ErrnoOf(Verb::kPostRecv, verbs_.PostRecv(qp_, first, refused));
        });
  }
  return error;
}

int ReceiveQueue::PostOne(ibv_sge piece) {
  ibv_recv_wr request = {first_id_ | static_cast<uint16_t>(posted_), nullptr,
                         &piece, 1};
  ibv_recv_wr* refused = nullptr;
  const int error =
      ErrnoOf(Verb::kPostRecv, verbs_.PostRecv(qp_, &request, &refused));
  if (error == 0) ++posted_;
  return error;
}

}  // namespace faultline::internal
