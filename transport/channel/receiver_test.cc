#include "transport/channel/receiver.h"

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

using Delivered = Rig::Strings;

bool FailedFor(const Rig& rig, absl::string_view words) {
  return absl::IsDataLoss(rig.failure) &&
         absl::StrContains(rig.failure.message(), words);
}

// The parameter is srq_depth.
class PooledReceiver : public testing::TestWithParam<int> {
 protected:
  static RigOptions Options(bool old_peer = false) {
    return {.data = {.srq_depth = GetParam()}, .old_peer = old_peer};
  }
};

INSTANTIATE_TEST_SUITE_P(WithoutAndWithAnSrq, PooledReceiver,
                         testing::Values(0, 8));

TEST_P(PooledReceiver, DeliversTheMessagesOfOnePollInOrder) {
  Rig rig(Options());
  rig.Complete(
      {rig.Land(kMessages, rig.Eager("one")),
       rig.Land(kMessages, rig.Eager("")),
       rig.Land(kMessages, rig.Frame(kMessages, WireKind::kActive, 1, "three")),
       rig.Land(kMessages, rig.Eager("four"))});
  EXPECT_EQ(rig.delivered, (Delivered{"one", "", "three", "four"}));
  EXPECT_EQ(rig.failure, absl::OkStatus());
}

TEST_P(PooledReceiver, IgnoresACompletionFromThePast) {
  Rig rig(Options());
  const ibv_wc first = rig.Land(kMessages, rig.Eager("one"));
  rig.Complete({first, first, rig.Land(kMessages, rig.Eager("two")), first});
  EXPECT_EQ(rig.delivered, (Delivered{"one", "two"}));
  EXPECT_EQ(rig.failure, absl::OkStatus());
}

TEST_P(PooledReceiver, DeliversNothingPastALostCompletionUntilItIsFenced) {
  Rig rig(Options());
  rig.Land(kMessages, rig.Eager("one"));
  rig.Complete({rig.Land(kMessages, rig.Eager("two")),
                rig.Land(kMessages, rig.Eager("three"))});
  EXPECT_TRUE(FailedFor(rig, "has the wrong")) << rig.failure;
  EXPECT_EQ(rig.delivered, Delivered{});
  rig.Fence();
  EXPECT_EQ(rig.delivered, (Delivered{"one", "two", "three"}));
}

TEST_P(PooledReceiver, FailsAtALieInAnyFieldAndStillDeliversTheMessageOnce) {
  const struct {
    const char* field;
    void (*tell)(ibv_wc&);
  } lies[] = {
      {"opcode", [](ibv_wc& wc) { wc.opcode = IBV_WC_SEND; }},
      {"wc_flags", [](ibv_wc& wc) { wc.wc_flags = IBV_WC_WITH_IMM; }},
      {"byte_len", [](ibv_wc& wc) { --wc.byte_len; }},
      {"byte_len", [](ibv_wc& wc) { wc.byte_len = 0; }},
      {"byte_len", [](ibv_wc& wc) { wc.byte_len = UINT32_MAX; }},
      {"qp_num", [](ibv_wc& wc) { ++wc.qp_num; }},
  };
  for (const auto& [field, tell] : lies) {
    Rig rig(Options());
    rig.PeerSends("one");
    ibv_wc completion = rig.Land(kMessages, rig.Eager("two"));
    tell(completion);
    rig.Complete({completion});
    EXPECT_TRUE(FailedFor(rig, absl::StrCat("wrong ", field))) << rig.failure;
    EXPECT_EQ(rig.delivered, Delivered{"one"}) << field;
    rig.Fence();
    EXPECT_EQ(rig.delivered, (Delivered{"one", "two"})) << field;
  }
}

TEST_P(PooledReceiver, SalvagesAWholeMessageWhoseReceiveWasFlushed) {
  Rig rig(Options());
  rig.Complete({WithStatus(rig.Land(kMessages, rig.Eager("whole")),
                           IBV_WC_WR_FLUSH_ERR)});
  EXPECT_TRUE(absl::IsAborted(rig.failure)) << rig.failure;
  rig.Fence();
  EXPECT_EQ(rig.delivered, Delivered{"whole"});
}

TEST_P(PooledReceiver, DoesNotSalvageAMessageThatLacksItsLastByte) {
  Rig rig(Options());
  rig.Land(kMessages, rig.Eager("whole"));
  const std::string cut = rig.Eager(std::string(2000, 'x'));
  rig.Land(kMessages, cut.substr(0, cut.size() - 1) + char(~cut.back()));
  rig.Fence();
  EXPECT_EQ(rig.delivered, Delivered{"whole"});
}

TEST_P(PooledReceiver, DoesNotTakeAnOldTrailerInTheBufferForANewOne) {
  Rig rig(Options());
  const std::string payload(2000, 'x');
  const size_t window = rig.channel().window(kMessages);
  for (size_t i = 0; i < window; ++i) rig.PeerSends(payload);
  rig.Land(kMessages, rig.Eager(payload).substr(0, 1024));
  rig.Fence();
  EXPECT_EQ(rig.delivered.size(), window);
}

TEST_P(PooledReceiver, DoesNotSalvageAMessageOfAnotherConnection) {
  Rig rig(Options());
  std::string stale = rig.Eager("stale");
  stale[offsetof(Header, epoch)] ^= 1;
  rig.Complete({rig.Land(kMessages, stale)});
  EXPECT_TRUE(FailedFor(rig, "epoch")) << rig.failure;
  rig.Fence();
  EXPECT_EQ(rig.delivered, Delivered{});
}

TEST_P(PooledReceiver, WithoutTrailersSalvagesOnePacketOrWhatHasASuccessor) {
  const std::string large(2000, 'x');
  for (const std::string& last : {std::string("small"), large}) {
    Rig rig(Options(/*old_peer=*/true));
    rig.Land(kMessages, rig.Eager(large));
    rig.Land(kMessages, rig.Eager(last));
    rig.Fence();
    EXPECT_EQ(rig.delivered,
              last == large ? Delivered{large} : (Delivered{large, last}));
  }
}

TEST_P(PooledReceiver, DoesNotDeliverASalvagedMessageAgainAtALateCompletion) {
  Rig rig(Options());
  const ibv_wc late = rig.Land(kMessages, rig.Eager("once"));
  rig.Fence();
  rig.Complete({late});
  EXPECT_EQ(rig.delivered, Delivered{"once"});
}

TEST_P(PooledReceiver, GoesOnDeliveringFromAQpThatCannotBeStopped) {
  Rig rig(Options());
  rig.Conclude();
  rig.PeerSends("late");
  EXPECT_EQ(rig.delivered, Delivered{"late"});
}

TEST(Receiver, KeepsOrderWhileTheSequenceWraps) {
  Rig rig({.data = {.lanes = {{.receive_depth = 25, .buffer_bytes = 128}}}});
  size_t answered = 0;
  for (int count = 0; count < 66000;) {
    std::vector<ibv_wc> poll;
    Delivered expected;
    for (int i = 0; i < 11; ++i) {
      expected.push_back(absl::StrCat(count++));
      poll.push_back(rig.Land(kMessages, rig.Eager(expected.back())));
    }
    rig.Complete(poll);
    ASSERT_EQ(std::exchange(rig.delivered, {}), expected);
    rig.AckAll(kControl);
    const auto owed =
        static_cast<uint16_t>(rig.qp(kControl).sends.size() - answered);
    if (owed < 13) continue;
    answered += owed;
    rig.PeerSends(WireKind::kCredits, 0, {.credits = {0, 0, 0, owed}});
  }
  EXPECT_EQ(rig.failure, absl::OkStatus());
}

TEST(Receiver, ReturnsCreditsAtHalfTheWindowAndOnlyWithTheirReceivesPosted) {
  Rig rig;
  const size_t window = rig.channel().window(kMessages);
  for (size_t i = 1; i < window / 2; ++i) rig.PeerSends("x");
  EXPECT_TRUE(rig.qp(kControl).sends.empty());
  rig.verbs.receive_errno = ENOMEM;
  rig.PeerSends("x");
  EXPECT_TRUE(rig.qp(kControl).sends.empty());
  ASSERT_TRUE(rig.channel().blocked());

  rig.verbs.receive_errno = 0;
  rig.channel().Wake();
  rig.Progress();
  ASSERT_EQ(rig.qp(kControl).sends.size(), 1u);
  EXPECT_EQ(ControlOf(rig.qp(kControl).sends[0]).credits[kMessages],
            window / 2);
  EXPECT_EQ(rig.qp(kMessages).receives().size(), window);
}

TEST(Receiver, RejectsAMessageWithoutACredit) {
  Rig rig({.data = {.lanes = {{.receive_depth = 4}}}});
  std::vector<ibv_wc> poll;
  for (int i = 0; i < 5; ++i) {
    poll.push_back(rig.Land(kMessages, rig.Eager("x")));
  }
  rig.Complete(poll);
  EXPECT_TRUE(FailedFor(rig, "without a credit")) << rig.failure;
  rig.Fence();
  EXPECT_EQ(rig.delivered.size(), 4u);
}

TEST(Receiver, TakesNothingMoreFromAPeerThatSendsNonsense) {
  const struct {
    Flow flow;
    WireKind kind;
    const char* words;
  } cases[] = {{kMessages, WireKind{0}, "unknown kind"},
               {kMessages, WireKind{200}, "unknown kind"},
               {kMessages, WireKind::kGoodbye, "wrong lane"},
               {kControl, WireKind::kEager, "wrong lane"},
               {kControl, WireKind::kCredits, "wrong length"}};
  for (const auto& [flow, kind, words] : cases) {
    Rig rig;
    rig.Complete({rig.Land(flow, rig.Frame(flow, kind, 0, "?"))});
    rig.PeerSends("after");
    rig.Fence();
    EXPECT_TRUE(FailedFor(rig, words)) << rig.failure;
    EXPECT_EQ(rig.delivered, Delivered{}) << words;
  }
}

TEST(Receiver, RejectsCreditsThatWereNeverSpent) {
  Rig rig;
  rig.Send("x");
  rig.PeerSends(WireKind::kCredits, 0, {.credits = {0, 2, 0, 0}});
  EXPECT_TRUE(FailedFor(rig, "more credits")) << rig.failure;
}

TEST(Receiver, DeliversASignalUnlessItsCompletionHasNoImmediate) {
  Rig rig;
  rig.Complete({rig.LandSignal(7)});
  ibv_wc bare = rig.LandSignal(8);
  bare.wc_flags = 0;
  rig.Complete({bare, rig.LandSignal(9)});
  EXPECT_EQ(rig.delivered, Delivered{"cookie 7"});
  EXPECT_TRUE(FailedFor(rig, "wrong wc_flags")) << rig.failure;
}

TEST(Receiver, StartsAtAMessageThatOvertakesTheHandshake) {
  Rig rig({.started = false});
  rig.PeerSends("early");
  rig.PeerSends("next");
  EXPECT_EQ(rig.told, Delivered{"established"});
  EXPECT_EQ(rig.delivered, (Delivered{"early", "next"}));
}

TEST(Receiver, StartsEvenToSalvageSuchAMessage) {
  Rig rig({.started = false});
  rig.Land(kMessages, rig.Eager("early"));
  rig.Fence();
  EXPECT_EQ(rig.delivered, Delivered{"early"});
}

TEST(Receiver, RejectsAMessageIfTheManagerWillNotStart) {
  Rig rig({.started = false});
  rig.starts_late = false;
  rig.PeerSends("early");
  EXPECT_TRUE(FailedFor(rig, "before the handshake")) << rig.failure;
  EXPECT_EQ(rig.delivered, Delivered{});
}

TEST(Receiver, StallsOnAMessageThatHasLandedOrWasPromisedButNeverCompletes) {
  for (const bool landed : {true, false}) {
    Rig rig;
    const std::string message = rig.Eager("x");
    if (landed) {
      rig.Land(kMessages, message);
    } else {
      rig.PeerSends(WireKind::kCredits);
    }
    for (int i = 0; i < kStallChecks; ++i) rig.channel().CheckForStalls();
    EXPECT_EQ(rig.failure, absl::OkStatus());
    rig.channel().CheckForStalls();
    EXPECT_TRUE(absl::IsDeadlineExceeded(rig.failure)) << rig.failure;
  }
}

}  // namespace
}  // namespace faultline::internal
