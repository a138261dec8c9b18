// How a channel acts on its closing handshake.
#include "transport/channel/channel.h"

#include <algorithm>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

bool SentGoodbye(Rig& rig) {
  return std::ranges::any_of(rig.qp(kControl).sends, [](const auto& send) {
    return send.opcode == IBV_WR_SEND &&
           HeaderOf(send).kind == WireKind::kGoodbye;
  });
}

TEST(ClosingChannel, SaysGoodbyeOnlyWhenAMarkerHasConfirmedItsInjections) {
  Rig rig;
  rig.Inject("x");
  rig.channel().BeginClose();
  EXPECT_EQ(rig.peer().sending, nullptr);
  rig.Progress();
  EXPECT_FALSE(SentGoodbye(rig));
  rig.AckAll(kMessages);
  EXPECT_TRUE(SentGoodbye(rig));
  rig.PeerSends(WireKind::kGoodbye);
  EXPECT_EQ(rig.told, Rig::Strings{"peer closing"});
  rig.AckAll(kControl);
  EXPECT_EQ(rig.told, (Rig::Strings{"peer closing", "close finished"}));
}

TEST(ClosingChannel, WaitsForAMessageThatThePeersGoodbyeHasOvertaken) {
  Rig rig;
  const ibv_wc slow = rig.Land(kMessages, rig.Eager("last"));
  rig.PeerSends(WireKind::kGoodbye);
  EXPECT_TRUE(rig.told.empty());
  rig.Complete({slow});
  EXPECT_EQ(rig.told, Rig::Strings{"peer closing"});
}

TEST(ClosingChannel, FailsASendWhoseRtsThePeerWillNeverAnswer) {
  Rig rig;
  const Tracked& send = rig.SendLarge("payload");
  rig.PeerSends(WireKind::kGoodbye);
  EXPECT_TRUE(send.ended_as(Outcome::kFailed));
  EXPECT_EQ(rig.failure, absl::OkStatus());
}

TEST(ClosingChannel, TakesALostAckForTheEndOnlyIfItHasThePeersGoodbye) {
  for (const bool has_goodbye : {false, true}) {
    Rig rig;
    rig.channel().BeginClose();
    rig.Progress();
    if (has_goodbye) rig.PeerSends(WireKind::kGoodbye);
    rig.Complete({WithStatus(rig.Ack(kControl, 0), IBV_WC_RETRY_EXC_ERR)});
    EXPECT_EQ(rig.failure.ok(), has_goodbye);
    EXPECT_EQ(std::ranges::count(rig.told, "close finished"), has_goodbye);
  }
}

TEST(ClosingChannel, CountsAsAbleToReachMemoryUntilItIsFenced) {
  Rig rig;
  rig.Conclude();
  EXPECT_EQ(rig.peer().unfenced, 1);
  EXPECT_FALSE(rig.peer().unfenced_cause.ok());
  rig.Fence();
  EXPECT_EQ(rig.peer().unfenced, 0);
  EXPECT_TRUE(rig.peer().unfenced_cause.ok());
}

}  // namespace
}  // namespace faultline::internal
