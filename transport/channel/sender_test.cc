#include "transport/channel/sender.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

TEST(Sender, FramesAMessageAlikeOnEveryPath) {
  for (const bool old_peer : {false, true}) {
    Rig rig({.old_peer = old_peer});
    const std::string payloads[] = {"inline", "injected",
                                    std::string(500, 'b')};
    rig.Send(payloads[0]);
    rig.Inject(payloads[1]);
    rig.Send(payloads[2]);
    const uint32_t epoch = rig.channel().terms().send_epoch;
    for (uint64_t i = 0; i < 3; ++i) {
      const PostedSend& send = rig.qp(kMessages).sends.at(i);
      const Header header = HeaderOf(send);
      EXPECT_EQ(header.epoch, epoch);
      EXPECT_EQ(header.sequence, i);
      EXPECT_EQ(header.length, send.bytes.size());
      const Trailer trailer = {i, epoch};
      EXPECT_EQ(
          send.bytes.substr(sizeof header),
          payloads[i] + std::string(reinterpret_cast<const char*>(&trailer),
                                    old_peer ? 0 : sizeof trailer));
    }
  }
}

TEST(Sender, AsksForOneCompletionForAChainAndFinishesAllOfItThen) {
  Rig rig;
  const Tracked& first = rig.Send("one", /*more=*/true);
  EXPECT_TRUE(rig.qp(kMessages).sends.empty());
  const Tracked& second = rig.Send("two");
  const Tracked& third = rig.Send("three");
  EXPECT_FALSE(rig.qp(kMessages).sends.at(0).signalled());
  rig.Complete({rig.Ack(kMessages, 1)});
  EXPECT_TRUE(first.done() && second.done());
  EXPECT_FALSE(third.result.has_value());
}

TEST(Sender, PostsAnUnfinishedChainInTheNextProgress) {
  Rig rig;
  rig.Send("one", /*more=*/true);
  rig.Progress();
  EXPECT_TRUE(rig.qp(kMessages).sends.at(0).signalled());
}

TEST(Sender, NeverFillsItsQueueWithRequestsThatWillNotComplete) {
  for (const int depth : {2, 3, 4, 7}) {
    Rig rig({.data = {.lanes = {{.send_depth = depth}}}});
    for (int i = 0; i < 30; ++i) {
      if (!rig.sender().CanSend(kMessages)) rig.AckAll(kMessages);
      ASSERT_TRUE(rig.sender().CanSend(kMessages)) << depth;
      rig.Inject("x");
    }
  }
}

TEST(Sender, StopsAtThePeersWindowUntilCreditsReturn) {
  Rig rig({.data = {.lanes = {{.receive_depth = 4}}}});
  for (int i = 0; i < 4; ++i) rig.Inject("x");
  EXPECT_FALSE(rig.sender().CanSend(kMessages));
  EXPECT_FALSE(rig.sender().CanSendInline(1));
  EXPECT_TRUE(rig.sender().CanSend(kSignals));
  rig.PeerSends(WireKind::kCredits, 0, {.credits = {0, 1, 0, 0}});
  EXPECT_TRUE(rig.sender().CanSend(kMessages));
}

TEST(Sender, IgnoresACompletionFromThePastOrForWhatWasNeverPosted) {
  Rig rig;
  rig.Send("one");
  const Tracked& second = rig.Send("two");
  ibv_wc never = rig.Ack(kMessages, 1);
  ++never.wr_id;
  rig.Complete({rig.Ack(kMessages, 0), rig.Ack(kMessages, 0), never});
  EXPECT_FALSE(second.result.has_value());
  EXPECT_EQ(rig.failure, absl::OkStatus());
  EXPECT_EQ(rig.peer().counters->bad_completions.value(), 2);
}

TEST(Sender, BelievesNothingAfterACompletionThatIsEarlyOrLies) {
  const struct {
    const char* words;
    void (*tell)(ibv_wc&);
  } lies[] = {
      {"wrong wr_id", [](ibv_wc& wc) { ++wc.wr_id; }},
      {"wrong qp_num", [](ibv_wc& wc) { ++wc.qp_num; }},
      {"wrong opcode", [](ibv_wc& wc) { wc.opcode = IBV_WC_RDMA_READ; }},
  };
  for (const auto& [words, tell] : lies) {
    Rig rig;
    const Tracked& first = rig.Send("one");
    const Tracked& second = rig.Send("two");
    ibv_wc lie = rig.Ack(kMessages, 0);
    tell(lie);
    rig.Complete({lie, rig.Ack(kMessages, 0), rig.Ack(kMessages, 1)});
    EXPECT_TRUE(absl::StrContains(rig.failure.message(), words)) << rig.failure;
    EXPECT_FALSE(first.result.has_value()) << "results wait for Conclude";
    rig.Conclude();
    EXPECT_TRUE(first.ended_as(Outcome::kUnknown)) << words;
    EXPECT_TRUE(second.ended_as(Outcome::kUnknown)) << words;
  }
}

TEST(Sender, TellsWhatArrivedFromWhatMayHaveAndWhatCannotHave) {
  Rig rig;
  const Tracked& arrived = rig.Send("one");
  const Tracked& refused = rig.Send("two");
  const Tracked& flushed = rig.Send("three");
  const Tracked& unposted = rig.Send("four", /*more=*/true);
  rig.Complete({rig.Ack(kMessages, 0),
                WithStatus(rig.Ack(kMessages, 1), IBV_WC_REM_INV_REQ_ERR),
                WithStatus(rig.Ack(kMessages, 2), IBV_WC_WR_FLUSH_ERR)});
  EXPECT_EQ(rig.qp(kMessages).sends.size(), 3u);
  rig.Conclude();
  EXPECT_TRUE(arrived.done());
  EXPECT_TRUE(refused.ended_as(Outcome::kFailed));
  EXPECT_TRUE(flushed.ended_as(Outcome::kUnknown));
  EXPECT_TRUE(unposted.ended_as(Outcome::kFailed));
  const SendHistory history = rig.peer().sent.Summarize(1);
  EXPECT_EQ(history.sent[kMessages], 4u);
  EXPECT_EQ(history.confirmed[kMessages], 1u);
}

TEST(Sender, FinishesASendThatIsAcknowledgedAfterAnotherLaneHasFailed) {
  Rig rig;
  const Tracked& send = rig.Send("one");
  rig.Complete({WithStatus(rig.Land(kControl, ""), IBV_WC_WR_FLUSH_ERR),
                rig.Ack(kMessages, 0)});
  EXPECT_FALSE(rig.failure.ok());
  EXPECT_TRUE(send.done());
}

TEST(Sender, KeepsARequestThatMeetsBackPressureAndItsPlaceInLine) {
  Rig rig;
  rig.verbs.send_errno = ENOMEM;
  rig.Inject("one");
  rig.verbs.send_errno = 0;
  EXPECT_TRUE(rig.channel().blocked());
  rig.Inject("two");
  ASSERT_EQ(rig.qp(kMessages).sends.size(), 2u);
  EXPECT_EQ(rig.qp(kMessages).sends[0].bytes.substr(sizeof(Header), 3), "one");
  EXPECT_EQ(rig.failure, absl::OkStatus());
}

TEST(Sender, SaysWhenItHasStalledBecauseItsPostsAreRefused) {
  Rig rig;
  rig.verbs.send_errno = ENOMEM;
  rig.Send("one");
  for (int i = 0; i <= kStallChecks; ++i) rig.channel().CheckForStalls();
  EXPECT_TRUE(absl::StrContains(rig.failure.message(), "kept refusing posts"))
      << rig.failure;
}

TEST(Sender, PostsEachRequestOfAChainOnceWhereverItIsRefused) {
  for (int accepted = 0; accepted <= 4; ++accepted) {
    Rig rig;
    rig.verbs.send_errno = ENOMEM;
    rig.verbs.sends_before_errno = accepted;
    const Tracked& first = rig.WriteChain("abcd");
    rig.verbs.send_errno = 0;
    const Tracked& second = rig.WriteChain("efg");
    std::string posted;
    for (const PostedSend& send : rig.qp(kOneSided).sends) {
      EXPECT_EQ(WorkId(send.wr_id).sequence(), posted.size());
      posted += send.bytes;
    }
    EXPECT_EQ(posted, "abcdefg") << accepted;
    EXPECT_FALSE(first.result.has_value());
    rig.AckAll(kOneSided);
    EXPECT_TRUE(first.done() && second.done()) << accepted;
  }
}

TEST(Sender, ReportsAnInjectionAsLostUnlessSomethingAfterItWasAcknowledged) {
  for (const bool acknowledged : {false, true}) {
    Rig rig;
    rig.Inject("one");
    rig.Send("two");
    const ibv_wc ack = rig.Ack(kMessages, 1);
    rig.Complete({acknowledged ? ack : WithStatus(ack, IBV_WC_WR_FLUSH_ERR)});
    rig.Conclude();
    EXPECT_EQ(rig.peer().lost.ok(), acknowledged);
    EXPECT_EQ(rig.core().lost.ok(), acknowledged);
  }
}

TEST(Sender, KeepsTheBufferOfAnAbortedSendUntilNoNicCanReachIt) {
  Rig rig;
  rig.Send(std::string(500, 'b'));
  const BlockPool& blocks = rig.channel().queues().send_buffers().blocks;
  rig.Conclude();
  EXPECT_FALSE(blocks.all_free());
  rig.Quiesce();
  EXPECT_TRUE(blocks.all_free());
}

TEST(Sender, KeepsItsLastControlCreditForAMessageThatReturnsOne) {
  Rig rig({.data = {.lanes = {{.receive_depth = 4}}}});
  for (uint64_t id = 1; id <= 5; ++id) {
    rig.channel().rendezvous().Acknowledge(id);
  }
  rig.Progress();
  EXPECT_EQ(rig.qp(kControl).sends.size(), 3u);
  rig.PeerSends(WireKind::kCredits);
  ASSERT_EQ(rig.qp(kControl).sends.size(), 4u);
  EXPECT_EQ(HeaderOf(rig.qp(kControl).sends[3]).tag, 4u);
  EXPECT_EQ(ControlOf(rig.qp(kControl).sends[3]).credits[kControl], 1);
}

TEST(Sender, WithoutInlineSendsAControlMessageWhenItsBufferComesBack) {
  Rig rig({.data = {.max_send_buffers = 1}, .inline_bytes = 0});
  for (uint64_t id = 1; id <= 3; ++id) {
    rig.channel().rendezvous().Acknowledge(id);
  }
  rig.Progress();
  EXPECT_EQ(rig.qp(kControl).sends.size(), 2u);
  rig.AckAll(kControl);
  EXPECT_EQ(rig.qp(kControl).sends.size(), 3u);
}

TEST(Sender, ProvesItsPathBeforeItStartsWithAMessageThatIsAcknowledged) {
  Rig rig({.started = false});
  rig.channel().SendProbe();
  rig.Progress();
  EXPECT_EQ(HeaderOf(rig.qp(kControl).sends.at(0)).kind, WireKind::kCredits);
  EXPECT_TRUE(rig.told.empty());
  rig.AckAll(kControl);
  EXPECT_EQ(rig.told, Rig::Strings{"path proven"});
}

TEST(FlushBarriers, EachWaitsForTheMessagesBeforeItInWhateverOrderTheyFinish) {
  std::array<size_t, 3> order = {0, 1, 2};
  do {
    Rig rig;
    std::vector<uint64_t> ids;
    std::vector<const Tracked*> barriers;
    for (size_t i = 0; i < order.size(); ++i) {
      ids.push_back(rig.InjectLarge("payload"));
      barriers.push_back(&rig.AddBarrier());
    }
    std::array<bool, 3> finished = {};
    for (const size_t next : order) {
      rig.PeerSends(WireKind::kCts, ids[next], {.last = 1, .length = 7});
      EXPECT_FALSE(barriers[next]->result.has_value());
      rig.AckAll(kPayloads);
      finished[next] = true;
      bool all_before = true;
      for (size_t i = 0; i < order.size(); ++i) {
        all_before &= finished[i];
        EXPECT_EQ(barriers[i]->done(), all_before) << i << " after " << next;
      }
    }
    EXPECT_TRUE(rig.sender().barriers().empty());
  } while (std::ranges::next_permutation(order).found);
}

TEST(FlushBarriers, OnlyThoseBehindALostMessageFail) {
  Rig rig;
  const uint64_t first = rig.InjectLarge("one");
  const Tracked& before = rig.AddBarrier();
  rig.InjectLarge("two");
  const Tracked& behind = rig.AddBarrier();
  const uint64_t third = rig.InjectLarge("six");
  const Tracked& far_behind = rig.AddBarrier();
  for (const uint64_t id : {third, first}) {
    rig.PeerSends(WireKind::kCts, id, {.last = 1, .length = 3});
  }
  rig.AckAll(kPayloads);
  rig.Conclude();
  EXPECT_TRUE(before.done());
  EXPECT_TRUE(behind.ended_as(Outcome::kUnknown));
  EXPECT_TRUE(far_behind.ended_as(Outcome::kUnknown));
  EXPECT_FALSE(rig.peer().lost.ok());
}

}  // namespace
}  // namespace faultline::internal
