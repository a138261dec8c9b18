// Faults on calls, and how rules count.
#include <array>
#include <cerrno>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/apply/rig.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "gtest/gtest.h"
#include "transport/verbs/names.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::faults {
namespace {

constexpr std::array kBothTargets = {Target::kSimulator, Target::kHardware};

// A letter for each of `count` queries: "." for success, else its errno's
// second.
std::string Queries(const RigEnd& end, int count) {
  std::string outcomes;
  for (ibv_port_attr attr; count > 0; --count) {
    const int error = end.verbs->QueryPort(end.context, 1, &attr);
    outcomes += error == 0 ? '.' : kErrnoNames.Name(error)[1];
  }
  return outcomes;
}

TEST(Schedules, HitTheMatchesThatTheyName) {
  EXPECT_EQ(Queries(Rig("query_port -> EIO").a, 6), "IIIIII");
  EXPECT_EQ(Queries(Rig("query_port nth=2 -> EIO").a, 6), ".I....");
  EXPECT_EQ(Queries(Rig("query_port nth=2..4 -> EIO").a, 6), ".III..");
  EXPECT_EQ(Queries(Rig("query_port nth=5+ -> EIO").a, 6), "....II");
  EXPECT_EQ(Queries(Rig("query_port every=3 -> EIO").a, 6), "..I..I");
}

TEST(Schedules, EachRuleAndHostCountsAloneAndTheFirstRuleWins) {
  Rig rig(
      "query_port nth=2 -> EIO\nquery_port nth=2..3 -> EPERM\n"
      "query_port host=b nth=4 -> EBUSY");
  EXPECT_EQ(Queries(rig.a, 5), ".IP..");
  EXPECT_EQ(Queries(rig.b, 5), ".IPB.");
}

TEST(Schedules, ChancesFollowTheSeedAndCanBeMadeExplicit) {
  Rig rig("seed 7\nquery_port p=0.25 -> EIO");
  const std::string outcomes = Queries(rig.a, 400);
  EXPECT_NEAR(static_cast<double>(rig.injector().log().hits[0]), 100, 30);
  EXPECT_NE(Queries(Rig("seed 8\nquery_port p=0.25 -> EIO").a, 400), outcomes);
  const std::string exact = rig.ExplicitPlan();
  EXPECT_FALSE(absl::StrContains(exact, "p="));
  EXPECT_EQ(Queries(Rig(exact).a, 400), outcomes);
}

TEST(Schedules, AfterStartsTheCount) {
  Rig rig(
      "m: query_port host=b nth=1 -> pass\n"
      "query_port host=a after=m nth=2 -> EIO\n"
      "query_port host=a after=m+5ms -> EPERM");
  EXPECT_EQ(Queries(rig.a, 3), "...");
  EXPECT_EQ(Queries(rig.b, 1), ".");
  EXPECT_EQ(Queries(rig.a, 3), ".I.");
  rig.world().RunFor(absl::Milliseconds(5));
  EXPECT_EQ(Queries(rig.a, 2), "PP");
}

TEST(Calls, ARuleThatNeverFiresIsReportedUnlessItNeedNot) {
  Rig rig(
      "query_port port=2 -> EIO\nquery_port nth=3 -> EIO\n"
      "query_port dev=sim1 -> EIO optional\nquery_port p=0 -> EIO");
  EXPECT_EQ(Queries(rig.a, 2), "..");
  const std::vector<std::string> messages = rig.Unfired();
  ASSERT_EQ(messages.size(), 2);
  EXPECT_EQ(messages[0],
            "the rule 'query_port port=2 -> EIO' (line 1) never fired: nothing "
            "matched it; end it in 'optional' if it need not");
  EXPECT_TRUE(absl::StrContains(messages[1], "it had only 2 matches"));
}

TEST(Calls, ALineForAHostThatNeverAppearsIsReportedUnlessOptional) {
  Rig rig(
      "set host=c memlock=1MiB\nset host=a memlock=1MiB\n"
      "query_port host=d p=0.5 -> EIO\nquery_port host=e -> EIO optional\n"
      "at 0s host=a -> partition f");
  const std::string hosts = "'; the run had a, b";
  EXPECT_EQ(rig.Unfired(),
            (std::vector<std::string>{
                "'set host=c memlock=1MiB' changed nothing: no host was called "
                "'c" +
                    hosts,
                "the rule 'query_port host=d p=0.5 -> EIO' (line 3) never "
                "fired: no host was called 'd" +
                    hosts,
                "the rule 'at 0s host=a -> partition f' (line 5) never fired: "
                "no host was called 'f" +
                    hosts}));
}

TEST(Calls, ALineForADeviceThatItsHostLacksIsRefused) {
  const auto refusal = [](absl::string_view text) {
    return AppliedPlan::Create(ParsePlan(text).value(), {}).status();
  };
  EXPECT_EQ(refusal("set host=a devices=2\nset host=b dev=sim1 mtu=512"),
            absl::InvalidArgumentError(
                "'set host=b dev=sim1 mtu=512' names no device; the host has "
                "sim0, and `set devices=N` gives it more"));
  EXPECT_FALSE(refusal("reg_mr dev=mlx5_0 p=0.5 -> ENOMEM").ok());
  EXPECT_EQ(refusal("set dev=sim1 mtu=512\nset host=a devices=2"),
            absl::OkStatus());
}

TEST(Calls, EachVerbFailsByItsOwnConventionAndIncludesItsExtendedForms) {
  Rig rig("reg_mr mr=2 -> EFAULT\nquery_gid -> ENODATA");
  const RigEnd& a = rig.a;
  EXPECT_EQ(a.verbs->RegMrIova2(a.pd, &rig, 8, 0, 0), nullptr);
  EXPECT_EQ(errno, EFAULT);
  ibv_gid gid;
  EXPECT_EQ(a.verbs->QueryGid(a.context, 1, 0, &gid), -1);
  EXPECT_EQ(errno, ENODATA);
  ibv_gid_entry entry;
  EXPECT_EQ(a.verbs->QueryGidEx(a.context, 1, 0, &entry, 0), ENODATA);
  EXPECT_EQ(a.verbs->QueryGidTable(a.context, &entry, 1, 0), -ENODATA);
}

TEST(Calls, ATransitionCanFailSlowlyForOnePeerOrBeIgnored) {
  Rig rig(
      "modify_qp from=INIT to=RTR peer=b nth=1 -> delay 1s ETIMEDOUT\n"
      "modify_qp to=ERR -> ignore");
  ASSERT_EQ(rig.a.Move(IBV_QPS_INIT) + rig.b.Move(IBV_QPS_INIT), 0);
  EXPECT_EQ(rig.b.Move(IBV_QPS_RTR, &rig.a), 0);
  EXPECT_EQ(rig.a.Move(IBV_QPS_RTR, &rig.b), ETIMEDOUT);
  EXPECT_EQ(absl::ToInt64Milliseconds(rig.world().now()), 1000);
  EXPECT_EQ(rig.a.State(), IBV_QPS_INIT);
  EXPECT_EQ(rig.b.Move(IBV_QPS_ERR), 0);
  EXPECT_EQ(rig.b.State(), IBV_QPS_RTR);
}

TEST(Calls, PeerIsAnAddressOnHardware) {
  Rig rig("modify_qp peer=10.0.0.2 -> ENETUNREACH", {Target::kHardware});
  ASSERT_EQ(rig.a.Move(IBV_QPS_INIT) + rig.b.Move(IBV_QPS_INIT), 0);
  EXPECT_EQ(rig.a.Move(IBV_QPS_RTR, &rig.b), ENETUNREACH);
  EXPECT_EQ(rig.b.Move(IBV_QPS_RTR, &rig.a), 0);
}

TEST(Calls, StateIsTheNicsAndNotTheCallers) {
  Rig rig("completion host=a -> status=12\npost_send state=ERR -> EINVAL");
  rig.Connect();
  rig.Transfer(1);
  rig.world().RunFor(absl::Milliseconds(1));
  EXPECT_EQ(rig.a.Send(2), EINVAL);
}

TEST(Calls, AChainStopsAtBadWr) {
  Rig rig("post_recv nth=1 -> ENOMEM accept=2");
  rig.Connect();
  std::array<ibv_recv_wr, 4> chain = {};
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i].wr_id = i + 1;
    chain[i].next = i < 3 ? &chain[i + 1] : nullptr;
  }
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(rig.a.verbs->PostRecv(rig.a.qp, chain.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &chain[2]);
  EXPECT_EQ(chain[1].next, &chain[2]);
  rig.a.Move(IBV_QPS_ERR);
  EXPECT_EQ(rig.a.Drained(), "1:WR_FLUSH_ERR 2:WR_FLUSH_ERR");
}

TEST(Calls, EmptyPollsDoNotCountAndAFailedPollLosesNothing) {
  Rig rig("poll_cq host=a nth=1 -> EIO");
  rig.Connect();
  ibv_wc wc;
  EXPECT_EQ(rig.a.verbs->PollCq(rig.a.cq, 1, &wc), 0);
  rig.Transfer(2);
  rig.world().RunFor(absl::Milliseconds(1));
  EXPECT_EQ(rig.a.verbs->PollCq(rig.a.cq, 1, &wc), -EIO);
  EXPECT_EQ(rig.a.Drained(), "1 2");
}

TEST(Destroys, ARefusalKeepsTheParentsBusyAndOnlyThatMeetsAnExpectation) {
  Rig rig(
      "destroy_qp host=a nth=1 -> EBUSY\nexpect dealloc_pd -> EBUSY\n"
      "expect destroy_qp -> EBUSY");
  EXPECT_EQ(rig.a.Close(),
            "destroy_qp=EBUSY destroy_cq=EBUSY destroy_comp_channel=EBUSY "
            "dealloc_pd=EBUSY");
  EXPECT_EQ(rig.a.Close() + rig.b.Close(), "");
  EXPECT_EQ(rig.Finish(), "");
  EXPECT_EQ(rig.Unmet(),
            std::vector<std::string>{
                "'expect destroy_qp -> EBUSY' (line 3) was not met"});
}

bool LeaksUnder(absl::string_view plan, bool stop_faults = false) {
  Rig rig(plan);
  rig.a.Close();
  rig.b.Close();
  if (stop_faults) rig.applied->StopFaults();
  return absl::StrContains(rig.Finish(), "leak");
}

TEST(Destroys, OnlyARefusalForGoodSuppressesALeak) {
  EXPECT_TRUE(LeaksUnder("destroy_qp nth=1 -> EBUSY"));
  EXPECT_FALSE(LeaksUnder("destroy_qp nth=1+ -> EBUSY"));
  EXPECT_TRUE(LeaksUnder("destroy_qp nth=1+ -> EBUSY", /*stop_faults=*/true));
  EXPECT_FALSE(LeaksUnder("destroy_qp -> ignore", /*stop_faults=*/true));
}

TEST(Destroys, AFindingNamesTheFaultsBeforeIt) {
  Rig rig(
      "dereg_mr host=b -> pass\ndestroy_qp host=a nth=1 -> EBUSY\n"
      "expect finding kind=leak");
  rig.b.Close();
  rig.a.Close();
  const std::vector<std::string>& faults = rig.world().Finish().at(0).faults;
  ASSERT_EQ(faults.size(), 1);
  EXPECT_TRUE(
      absl::EndsWith(faults[0], " on a/qp1: destroy_qp host=a nth=1 -> EBUSY"));
  EXPECT_TRUE(rig.Unmet().empty());
}

TEST(Destroys, AGoneObjectLeavesATombstoneAndFreesItsParents) {
  for (const Target target : kBothTargets) {
    Rig rig(
        "destroy_qp host=b nth=1 -> EIO gone\n"
        "destroy_cq host=b nth=1 -> EIO gone",
        {target});
    rig.Connect();
    rig.b.Receive(1);
    EXPECT_EQ(rig.b.verbs->DestroyQp(rig.b.qp), EIO);
    EXPECT_EQ(rig.b.Receive(2), EIO);
    rig.a.Send(1);
    EXPECT_EQ(rig.a.Drained(absl::Seconds(1)), "1:RETRY_EXC_ERR");
    EXPECT_EQ(rig.b.Close(), "destroy_qp=EIO destroy_cq=EIO");
    EXPECT_EQ(rig.b.Close(), "destroy_qp=EIO destroy_cq=EIO");
    EXPECT_EQ(rig.a.Close(), "");
    EXPECT_EQ(rig.Finish(), "");
    EXPECT_TRUE(FabricOf(rig.world()).LiveObjects().empty());
  }
}

TEST(Destroys, AHangIsAFindingThatNamesItsRule) {
  Rig rig("dereg_mr -> hang");
  rig.world().Run("a", [&](sim::Host&) { rig.a.Close(); });
  EXPECT_EQ(rig.Finish(), "hang");
  EXPECT_TRUE(absl::StrContains(rig.world().findings().at(0).message,
                                "dereg_mr -> hang"));
}

TEST(Destroys, AHangEndsWhenFaultsStop) {
  Rig rig("dereg_mr host=a -> hang");
  std::string result = "not returned";
  rig.world().Run("a", [&](sim::Host&) { result = rig.a.Close(); });
  rig.world().RunFor(absl::Seconds(5));
  EXPECT_EQ(result, "not returned");
  rig.applied->StopFaults();
  rig.b.Close();
  EXPECT_EQ(rig.Finish(), "");
  EXPECT_EQ(result, "");
}

TEST(Points, FailWhereThePlanSays) {
  Rig rig("point name=disk host=a nth=2 -> fail");
  std::string outcomes;
  for (const char* name : {"disk", "net", "disk", "disk"}) {
    absl::StrAppend(&outcomes, rig.applied->Point(*rig.a.host, name));
  }
  EXPECT_EQ(outcomes, "0010");
}

}  // namespace
}  // namespace faultline::faults
