// The points on which providers disagree. The switches that `rxe` sets are
// held to Soft-RoCE by tests/conformance.
#include <infiniband/verbs.h>

#include <cerrno>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "verbs_sim/profile/profile.h"
#include "verbs_sim/tests/test_rig.h"

namespace faultline::sim {
namespace {

// Each connects a rig with these settings, and says what it then observed.

std::string AfterDestroy(const char* settings) {
  Rig rig(settings);
  rig.Connect();
  rig.a.PostReceive();
  rig.a.Post(IBV_WR_RDMA_WRITE, 8, rig.b);
  rig.Settle();
  EXPECT_EQ(rig.a.verbs->DestroyQp(rig.a.qp), 0);
  return rig.a.Completions();
}

std::string PostingInError(const char* settings) {
  Rig rig(settings);
  rig.Connect();
  rig.a.Move(IBV_QPS_ERR);
  const bool refused = rig.a.Post(IBV_WR_SEND, 8, rig.b) != 0;
  EXPECT_EQ(rig.a.PostReceive() != 0, refused);
  rig.Settle();
  return refused ? "refused" : rig.a.Completions();
}

void ConnectWithSrq(Rig& rig) {
  rig.a.Open();
  ibv_srq_init_attr attr = {.attr = {.max_wr = 4, .max_sge = 1}};
  rig.a.init.srq = rig.a.verbs->CreateSrq(rig.a.pd, &attr);
  rig.Connect();
}

std::string EventsOfAnSrqQpInError(const char* settings) {
  Rig rig(settings);
  ConnectWithSrq(rig);
  rig.a.Move(IBV_QPS_ERR);
  rig.Settle();
  return rig.a.Events();
}

std::vector<size_t> FlushedInEachMillisecond(const char* settings) {
  Rig rig(settings);
  rig.Connect();
  for (int i = 0; i < 5; ++i) rig.a.PostReceive();
  rig.a.Move(IBV_QPS_ERR);
  std::vector<size_t> counts;
  for (int i = 0; i < 3; ++i) {
    counts.push_back(rig.a.Poll().size());
    rig.world.RunFor(absl::Milliseconds(1));
  }
  return counts;
}

// The result, and then errno, which was 0.
std::vector<int> RefusedDestroy(const char* settings) {
  Rig rig(settings);
  rig.Connect();
  errno = 0;
  const int result = rig.a.verbs->DestroyCq(rig.a.cq);
  return {result, errno};
}

TEST(NicSwitches, CompletionsAtDestroy) {
  EXPECT_EQ(AfterDestroy("wcs_at_destroy=remove"), "");
  EXPECT_EQ(AfterDestroy("wcs_at_destroy=keep"), "1:SUCCESS");
  EXPECT_EQ(AfterDestroy("wcs_at_destroy=flush"), "1:SUCCESS 101:WR_FLUSH_ERR");
}

TEST(NicSwitches, PostingOnAQpInError) {
  EXPECT_EQ(PostingInError(""), "1:WR_FLUSH_ERR 101:WR_FLUSH_ERR");
  EXPECT_EQ(PostingInError("send_in_error=lose recv_in_error=lose"), "");
  EXPECT_EQ(PostingInError("send_in_error=refuse recv_in_error=refuse"),
            "refused");
}

TEST(NicSwitches, LastWqeReached) {
  EXPECT_EQ(EventsOfAnSrqQpInError(""), "QP_LAST_WQE_REACHED");
  EXPECT_EQ(EventsOfAnSrqQpInError("last_wqe_event=off"), "");
}

TEST(NicSwitches, FlushTiming) {
  using Counts = std::vector<size_t>;
  EXPECT_EQ(FlushedInEachMillisecond(""), (Counts{5, 0, 0}));
  EXPECT_EQ(FlushedInEachMillisecond(
                "flush=chunks flush_chunk=2 flush_interval=900us"),
            (Counts{2, 2, 1}));
  EXPECT_EQ(FlushedInEachMillisecond("flush=never"), (Counts{0, 0, 0}));
}

TEST(NicSwitches, ErrorConvention) {
  using Pair = std::vector<int>;
  EXPECT_EQ(RefusedDestroy(""), (Pair{EBUSY, 0}));
  EXPECT_EQ(RefusedDestroy("stale_errno=off"), (Pair{EBUSY, EBUSY}));
  EXPECT_EQ(RefusedDestroy("error_convention=minus_one"), (Pair{-1, EBUSY}));
  EXPECT_EQ(RefusedDestroy("error_convention=negative"), (Pair{-EBUSY, 0}));
}

TEST(NicSwitches, AQpThatCannotLeaveError) {
  Rig rig("reset_from_error=off");
  rig.Connect();
  rig.a.Move(IBV_QPS_ERR);
  EXPECT_EQ(rig.a.Move(IBV_QPS_RESET), EINVAL);
}

TEST(NicSwitches, AnOversizedSendCanLookLikeAFullQueue) {
  Rig rig("oversized_post=enomem");
  rig.Connect();
  rig.a.Prepare(IBV_WR_SEND, 65, rig.b).send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(rig.a.Post(), ENOMEM);
  rig.a.Prepare(IBV_WR_SEND, 8, rig.b).num_sge = 5;
  EXPECT_EQ(rig.a.Post(), ENOMEM);
}

TEST(NicSwitches, AnSrqCanBeDestroyedUnderItsQp) {
  Rig rig("destroy_srq_in_use=succeeds");
  ConnectWithSrq(rig);
  rig.a.PostReceive();
  EXPECT_EQ(rig.a.verbs->DestroySrq(rig.a.init.srq), 0);
  rig.b.Post(IBV_WR_SEND, 8, rig.a);
  rig.Settle();
  EXPECT_GT(rig.fabric().counters().rnr_naks, 0U);
  EXPECT_EQ(rig.a.Completions(), "");
  EXPECT_EQ(rig.a.BytesChanged(), 0U);
  EXPECT_EQ(rig.a.verbs->DestroyQp(rig.a.qp), 0);
}

TEST(NicSwitches, DeallocPdCanFailNowAndThen) {
  Rig rig("dealloc_pd_einval_every=2");
  rig.a.Open();
  Verbs& verbs = *rig.a.verbs;
  EXPECT_EQ(verbs.DeallocPd(verbs.AllocPd(rig.a.context)), 0);
  ibv_pd* pd = verbs.AllocPd(rig.a.context);
  EXPECT_EQ(verbs.DeallocPd(pd), EINVAL);
  EXPECT_EQ(verbs.DeallocPd(pd), 0);
}

TEST(NicSwitches, FeaturesCanBeMissing) {
  Rig rig("resize_cq=off max_srq=0 atomics=off");
  rig.a.Open();
  EXPECT_EQ(rig.a.verbs->ResizeCq(rig.a.cq, 1000), EOPNOTSUPP);
  ibv_srq_init_attr attr = {.attr = {.max_wr = 4}};
  EXPECT_EQ(rig.a.verbs->CreateSrq(rig.a.pd, &attr), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  rig.a.Create();
  EXPECT_EQ(rig.a.Move(IBV_QPS_INIT), 0);  // Though it allows remote atomics.
  rig.a.init.qp_type = IBV_QPT_RAW_PACKET;
  EXPECT_EQ(rig.a.Create(), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST(NicSwitches, AnOpcodeThatTheQpLacks) {
  const auto post = [](const char* profile, ibv_wr_opcode opcode) {
    Rig rig;
    rig.fabric().SetProfile(LoadProfile(profile).value());
    rig.a.init.qp_type = rig.b.init.qp_type = IBV_QPT_UC;
    rig.Connect();
    if (rig.a.Post(opcode, 8, rig.b) == EINVAL) return std::string("EINVAL");
    rig.Settle();
    return rig.a.Completions();
  };
  const auto unknown = static_cast<ibv_wr_opcode>(IBV_WR_DRIVER1 + 1);
  EXPECT_EQ(post("strict", IBV_WR_RDMA_READ), "EINVAL");
  EXPECT_EQ(post("mlx5", IBV_WR_RDMA_READ), "1:LOC_QP_OP_ERR");
  EXPECT_EQ(post("mlx5", unknown), "EINVAL");
  EXPECT_EQ(post("rxe", unknown), "1:LOC_QP_OP_ERR");
}

TEST(NicSwitches, Mlx5NeitherAdvertisesNorResizesAnSrq) {
  for (const bool resizes : {true, false}) {
    Rig rig;
    rig.fabric().SetProfile(LoadProfile(resizes ? "strict" : "mlx5").value());
    ConnectWithSrq(rig);
    Verbs& verbs = *rig.a.verbs;
    ibv_device_attr device;
    ASSERT_EQ(verbs.QueryDevice(rig.a.context, &device), 0);
    EXPECT_EQ((device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0, resizes);
    ibv_srq_attr attr = {.max_wr = 16, .srq_limit = 1};
    EXPECT_EQ(verbs.ModifySrq(rig.a.init.srq, &attr, IBV_SRQ_MAX_WR),
              resizes ? 0 : EINVAL);
    EXPECT_EQ(verbs.ModifySrq(rig.a.init.srq, &attr, IBV_SRQ_LIMIT), 0);
  }
}

TEST(NicSwitches, StrictPutsJunkInAnErrorCompletion) {
  Rig rig;
  rig.Connect();
  rig.a.PostReceive();
  rig.a.Move(IBV_QPS_ERR);
  const ibv_wc wc = rig.a.Poll().at(0);
  EXPECT_EQ(wc.qp_num, rig.a.qp->qp_num);
  EXPECT_NE(wc.opcode, IBV_WC_RECV);
  EXPECT_NE(wc.byte_len, 0U);
}

}  // namespace
}  // namespace faultline::sim
