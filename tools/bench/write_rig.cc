#include "tools/bench/write_rig.h"

#include <array>
#include <cstdint>

#include "tools/bench/support.h"

namespace faultline::bench {

WriteRig::WriteRig(Verbs& from, Verbs& to, const Shape& shape)
    : source_(shape.bytes, 'a'),
      target_(shape.bytes, 'b'),
      from_(from, {shape.connections, kDepth}),
      to_(to, {shape.connections, kDepth}) {
  for (int i = 0; i < shape.regions; ++i) {
    from_.Register(source_);
    to_.Register(target_);
  }
  from_.ConnectTo(to_);
  to_.ConnectTo(from_);
}

void WriteRig::Post() {
  const size_t region = random_() % from_.regions.size();
  ibv_qp* const qp = from_.qps[random_() % from_.qps.size()].get();
  ibv_sge source{reinterpret_cast<uintptr_t>(source_.data()),
                 static_cast<uint32_t>(source_.size()),
                 from_.regions[region]->lkey};
  ibv_send_wr write{.sg_list = &source,
                    .num_sge = 1,
                    .opcode = IBV_WR_RDMA_WRITE,
                    .send_flags = IBV_SEND_SIGNALED};
  write.wr.rdma = {reinterpret_cast<uintptr_t>(target_.data()),
                   to_.regions[region]->rkey};
  ibv_send_wr* bad = nullptr;
  Must(from_.verbs.PostSend(qp, &write, &bad) == 0, "post_send");
}

void WriteRig::WriteBurst() {
  for (int i = 0; i < kDepth; ++i) Post();
  std::array<ibv_wc, kDepth> completions;
  for (int left = kDepth; left > 0;) {
    const int polled =
        from_.verbs.PollCq(from_.cq.get(), left, completions.data());
    Must(polled >= 0, "poll_cq");
    for (int i = 0; i < polled; ++i)
      Must(completions[i].status == IBV_WC_SUCCESS, "a write failed");
    left -= polled;
  }
}

}  // namespace faultline::bench
