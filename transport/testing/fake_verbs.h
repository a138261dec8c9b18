// Verbs that record what is posted, and never complete anything themselves.
#ifndef FAULTLINE_TRANSPORT_TESTING_FAKE_VERBS_H_
#define FAULTLINE_TRANSPORT_TESTING_FAKE_VERBS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "transport/verbs/verbs.h"

namespace faultline::internal {

// Aborts at every call.
class UnimplementedVerbs : public Verbs {
 public:
#define FAULTLINE_ABORT(Method, name, family, convention, Result, params, \
                        args)                                             \
  Result Method params override {                                         \
    Ignore args;                                                          \
    Abort(#name);                                                         \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_ABORT)
#undef FAULTLINE_ABORT

 private:
  static void Ignore(const auto&... /*arguments*/) {}
  [[noreturn]] static void Abort(const char* name);
};

struct PostedSend : ibv_send_wr {
  bool signalled() const { return (send_flags & IBV_SEND_SIGNALED) != 0; }

  // What its gather list held when it was posted.
  std::string bytes;
};

struct PostedReceive {
  uint64_t wr_id;
  std::vector<ibv_sge> pieces;
};

struct FakeSrq : ibv_srq {
  std::deque<PostedReceive> receives;
};

struct FakeQp : ibv_qp {
  // Those that no message has taken: its own, or its SRQ's.
  std::deque<PostedReceive>& receives() {
    return srq != nullptr ? static_cast<FakeSrq*>(srq)->receives : own_receives;
  }

  std::vector<PostedSend> sends;
  std::deque<PostedReceive> own_receives;
};

class FakeVerbs final : public UnimplementedVerbs {
 public:
  ibv_comp_channel* CreateCompChannel(ibv_context*) override {
    return new ibv_comp_channel{};
  }
  ibv_cq* CreateCq(ibv_context*, int, void*, ibv_comp_channel*, int) override {
    return new ibv_cq{};
  }
  ibv_srq* CreateSrq(ibv_pd*, ibv_srq_init_attr*) override {
    return new FakeSrq{};
  }
  ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, int access) override {
    return RegMrIova2(pd, address, length, 0, access);
  }
  ibv_mr* RegMrIova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                     unsigned int access) override;

  int DestroyCompChannel(ibv_comp_channel* channel) override {
    return Destroy(channel);
  }
  int DestroyCq(ibv_cq* cq) override { return Destroy(cq); }
  int DestroySrq(ibv_srq* srq) override {
    return Destroy(static_cast<FakeSrq*>(srq));
  }
  int DeregMr(ibv_mr* region) override { return Destroy(region); }
  int DeallocPd(ibv_pd*) override { return 0; }
  int CloseDevice(ibv_context*) override { return 0; }

  int PostSend(ibv_qp* qp, ibv_send_wr* request,
               ibv_send_wr** refused) override;
  int PostRecv(ibv_qp* qp, ibv_recv_wr* request,
               ibv_recv_wr** refused) override {
    return Post(static_cast<FakeQp*>(qp)->own_receives, request, refused);
  }
  int PostSrqRecv(ibv_srq* srq, ibv_recv_wr* request,
                  ibv_recv_wr** refused) override {
    return Post(static_cast<FakeSrq*>(srq)->receives, request, refused);
  }

  // While one is not 0, those calls fail with it.
  int send_errno = 0;
  int receive_errno = 0;
  int register_errno = 0;
  // So many requests are taken before `send_errno` counts.
  int sends_before_errno = 0;

 private:
  static int Destroy(auto* object) {
    delete object;
    return 0;
  }
  int Post(std::deque<PostedReceive>& queue, ibv_recv_wr* request,
           ibv_recv_wr** refused) const;

  uint32_t last_key_ = 0;
};

// The memory that an entry names, in an MR with no remote access.
inline char* MemoryOf(const ibv_sge& piece) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(piece.addr);
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_TESTING_FAKE_VERBS_H_
