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
    const int count = std::min<int>(slots_ - outstanding(), kReceiveChain);
    uint32_t slot = (oldest_ + outstanding()) % slots_;
    for (int i = 0; i < count; ++i) {
      pieces[i] = {base + size_t{slot} * buffer_bytes_, buffer_bytes_,
                   buffers_.lkey};
      chain[i].wr_id = first_id_ | static_cast<uint16_t>(posted_ + i);
      chain[i].sg_list = &pieces[i];
      chain[i].num_sge = piece_count;
      if (++slot == slots_) slot = 0;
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
