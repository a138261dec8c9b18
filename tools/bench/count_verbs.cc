// The floor of the instruction counts: the same transfers by bare verbs, with
// no tags, flow control or checks, and no handshake before a large message.
#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <vector>

#include "tools/bench/counted.h"
#include "tools/bench/rc_side.h"
#include "tools/bench/support.h"

namespace faultline::bench {
namespace {

// As counted.h describes. A request's wr_id is how many results it stands for.
class VerbsPeers {
 public:
  VerbsPeers(Verbs& verbs, Payloads& payloads)
      : results_(payloads.results),
        near_(verbs, payloads),
        far_(verbs, payloads) {
    near_.side.ConnectTo(far_.side);
    far_.side.ConnectTo(near_.side);
    for (ibv_send_wr& request : chain_) {
      request = {.next = &request + 1,
                 .sg_list = &pieces_[&request - chain_.data()],
                 .num_sge = 1,
                 .opcode = IBV_WR_RDMA_WRITE};
    }
    chain_.back().wr_id = 1;
    chain_.back().next = nullptr;
    chain_.back().send_flags = IBV_SEND_SIGNALED;
  }

  bool Send(Side side) { return Inject(EndOf(side), IBV_WR_SEND); }
  bool Put() { return Inject(near_, IBV_WR_RDMA_WRITE); }
  bool SendWithCallback() {
    return Post(near_, IBV_WR_SEND, kWordBytes,
                IBV_SEND_INLINE | IBV_SEND_SIGNALED, 1);
  }
  bool PutPage() {
    return Post(near_, IBV_WR_RDMA_WRITE, kPageBytes, IBV_SEND_SIGNALED, 1);
  }
  bool SendLarge() {
    return Post(near_, IBV_WR_SEND, kLargeBytes, IBV_SEND_SIGNALED, 1);
  }
  bool PutPages() {
    for (size_t page = 0; page < kPages; ++page) {
      const size_t offset = OffsetOfPage(page);
      pieces_[page] = {near_.source.addr + offset, kPageBytes,
                       near_.source.lkey};
      chain_[page].wr.rdma = {far_.target.addr + offset, far_.rkey};
    }
    ibv_send_wr* refused;
    Must(ibv_post_send(near_.qp, chain_.data(), &refused) == 0, "post_send");
    return true;
  }
  void Receive(Side side) {
    End& end = EndOf(side);
    ibv_recv_wr request = {1, nullptr, &end.target, 1};
    ibv_recv_wr* refused;
    Must(ibv_post_recv(end.qp, &request, &refused) == 0, "post_recv");
  }
  void ReceiveLarge() { Receive(kFar); }
  bool Progress(Side side) {
    ibv_wc completions[2 * kBurst];
    const int count =
        ibv_poll_cq(EndOf(side).qp->send_cq, 2 * kBurst, completions);
    for (int i = 0; i < count; ++i) {
      Must(completions[i].status == IBV_WC_SUCCESS, "a request failed");
      results_ += static_cast<int64_t>(completions[i].wr_id);
    }
    return count > 0;
  }

 private:
  struct End {
    End(Verbs& verbs, Payloads& payloads)
        : side(verbs, {.depth = 2 * kPages, .inline_bytes = kWordBytes}),
          qp(side.qps[0].get()),
          source(EntryOf(side.Register(payloads.source))),
          target(EntryOf(side.Register(payloads.target))),
          rkey(side.regions.back()->rkey) {
      request.sg_list = &source;
      request.num_sge = 1;
    }
    static ibv_sge EntryOf(const ibv_mr& region) {
      return {reinterpret_cast<uintptr_t>(region.addr),
              static_cast<uint32_t>(region.length), region.lkey};
    }

    RcSide side;
    ibv_qp* qp;
    ibv_sge source;
    ibv_sge target;
    uint32_t rkey;
    ibv_send_wr request = {};
    uint32_t injected = 0;
  };

  End& EndOf(Side side) { return side == kNear ? near_ : far_; }
  bool Inject(End& end, ibv_wr_opcode opcode) {
    const bool signals = ++end.injected % (2 * kBurst) == 0;
    return Post(end, opcode, kWordBytes,
                IBV_SEND_INLINE | (signals ? IBV_SEND_SIGNALED : 0), 0);
  }
  bool Post(End& end, ibv_wr_opcode opcode, uint32_t bytes, unsigned flags,
            uint64_t results) {
    end.source.length = bytes;
    end.request.wr_id = results;
    end.request.opcode = opcode;
    end.request.send_flags = flags;
    if (opcode == IBV_WR_RDMA_WRITE)
      end.request.wr.rdma = {far_.target.addr, far_.rkey};
    ibv_send_wr* refused;
    Must(ibv_post_send(end.qp, &end.request, &refused) == 0, "post_send");
    return true;
  }

  int64_t& results_;
  End near_;
  End far_;
  std::array<ibv_send_wr, kPages> chain_;
  std::array<ibv_sge, kPages> pieces_;
};

}  // namespace
}  // namespace faultline::bench

int main() {
  using faultline::bench::Must;
  const faultline::Backend hardware = Must(faultline::HardwareBackend());
  faultline::bench::Payloads payloads;
  faultline::bench::VerbsPeers peers(*hardware.verbs, payloads);
  faultline::bench::Counted(peers, payloads).Run();
}
