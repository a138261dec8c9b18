#include "transport/channel/receive_queue.h"

#include <algorithm>

#include "transport/channel/shared_receives.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

void ReceiveQueue::Attach(ibv_qp* qp, WorkId first_id, Block buffers) {
  qp_ = qp;
  first_id_ = first_id.bits();
  buffers_ = buffers;
  requests_.resize(slots_);
  auto address = reinterpret_cast<uintptr_t>(buffers.data);
  for (Request& request : requests_) {
    request.next = &request + 1;
    request.sg_list = buffers.data != nullptr ? &request.piece : nullptr;
    request.num_sge = buffers.data != nullptr ? 1 : 0;
    request.piece = {address, buffer_bytes_, buffers.lkey};
    address += buffer_bytes_;
  }
}

int ReceiveQueue::PostChains() {
  int error = 0;
  while (HasRoom() && error == 0) {
    // A chain ends where the buffers or the sequence wrap.
    const uint32_t slot = (oldest_ + outstanding()) % slots_;
    const auto sequence = static_cast<uint16_t>(posted_);
    const uint32_t count = std::min(
        std::min(slots_ - outstanding(), slots_ - slot),
        std::min<uint32_t>(WorkId::kSequences - sequence, kReceiveChain));
    Request* const chain = &requests_[slot];
    const uint64_t id = first_id_ | sequence;
#pragma GCC unroll 4
    for (uint32_t i = 0; i < count; ++i) chain[i].wr_id = id + i;
    posted_ += PostReceiveChain(
        chain, static_cast<int>(count), error,
        [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
          return ErrnoOf(Verb::kPostRecv, verbs_.PostRecv(qp_, first, refused));
        });
  }
  return error;
}

int ReceiveQueue::PostOne(absl::Span<ibv_sge> pieces) {
  ibv_recv_wr request = {first_id_ | static_cast<uint16_t>(posted_), nullptr,
                         pieces.data(), static_cast<int>(pieces.size())};
  ibv_recv_wr* refused = nullptr;
  const int error =
      ErrnoOf(Verb::kPostRecv, verbs_.PostRecv(qp_, &request, &refused));
  if (error == 0) ++posted_;
  return error;
}

}  // namespace faultline::internal
