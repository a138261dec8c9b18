#include "transport/channel/closing_handshake.h"

#include <array>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "transport/testing/explore.h"

namespace faultline::internal {
namespace {

using ClosingStep = ClosingHandshake::Step;

TEST(ClosingHandshake, DoesNothingUntilAnEndCloses) {
  ClosingHandshake handshake;
  EXPECT_EQ(handshake.Next({true, true, true, true}), ClosingStep::kWait);
  EXPECT_FALSE(handshake.under_way());
}

TEST(ClosingHandshake, TakesEachStepOnceHoweverOftenItIsTold) {
  ClosingHandshake handshake;
  for (const ClosingStep step :
       {ClosingStep::kPeerFinished, ClosingStep::kSayGoodbye,
        ClosingStep::kFinished, ClosingStep::kWait}) {
    handshake.Begin();
    handshake.OnGoodbye();
    EXPECT_EQ(handshake.Next({true, true, true, true}), step);
  }
}

// How far something has come that an end sends. Its acknowledgement can come
// before the peer has polled it, or after.
struct Journey {
  bool posted = false;
  bool acknowledged = false;
  bool polled = false;
};

struct ClosingEnd {
  ClosingHandshake handshake;
  bool user_closes = false;
  bool begun = false;
  bool heard_peer_finish = false;
  // It waits for a credit.
  bool goodbye_queued = false;
  Journey message;
  Journey goodbye;
};
using ClosingEnds = std::array<ClosingEnd, 2>;

// Whether the handshake has moved.
bool Advance(ClosingEnd& self, const ClosingEnd& peer) {
  switch (self.handshake.Next(
      {.all_arrived = peer.message.polled == peer.message.posted,
       .controls_sent = !self.goodbye_queued,
       .controls_acknowledged =
           self.goodbye.acknowledged == self.goodbye.posted,
       .work_done = self.message.acknowledged == self.message.posted})) {
    case ClosingStep::kWait:
    case ClosingStep::kConfirmWork:
      return false;
    case ClosingStep::kPeerFinished:
      EXPECT_TRUE(peer.goodbye.polled);
      EXPECT_EQ(peer.message.polled, peer.message.posted);
      self.heard_peer_finish = true;
      break;
    case ClosingStep::kSayGoodbye:
      EXPECT_EQ(self.message.acknowledged, self.message.posted);
      self.goodbye_queued = true;
      break;
    case ClosingStep::kFinished:
      EXPECT_TRUE(self.heard_peer_finish && self.goodbye.acknowledged);
      break;
  }
  return true;
}

void AddClosingMoves(const ClosingEnds& now, int who,
                     std::vector<ClosingEnds>& moves) {
  const auto move = [&](bool possible, auto act) {
    if (!possible) return;
    ClosingEnds& next = moves.emplace_back(now);
    act(next[who], next[1 - who]);
  };
  const ClosingEnd& end = now[who];
  move(!end.begun && !end.heard_peer_finish && !end.message.posted,
       [](ClosingEnd& self, ClosingEnd&) { self.message.posted = true; });
  move(!end.begun && (end.user_closes || end.heard_peer_finish),
       [](ClosingEnd& self, ClosingEnd&) {
         self.begun = true;
         self.handshake.Begin();
       });
  move(end.goodbye_queued, [](ClosingEnd& self, ClosingEnd&) {
    self.goodbye_queued = false;
    self.goodbye.posted = true;
  });
  for (const auto sent : {&ClosingEnd::message, &ClosingEnd::goodbye}) {
    move((end.*sent).posted && !(end.*sent).acknowledged,
         [&](ClosingEnd& self, ClosingEnd&) {
           (self.*sent).acknowledged = true;
         });
    move((end.*sent).posted && !(end.*sent).polled,
         [&](ClosingEnd& self, ClosingEnd& peer) {
           (self.*sent).polled = true;
           if (sent == &ClosingEnd::goodbye) peer.handshake.OnGoodbye();
         });
  }
  ClosingEnds next = now;
  if (Advance(next[who], next[1 - who])) moves.push_back(next);
}

TEST(ClosingHandshake, BothEndsFinishWithEveryMessageInEveryInterleaving) {
  const auto moves = [](const ClosingEnds& now) {
    std::vector<ClosingEnds> next;
    for (const int who : {0, 1}) AddClosingMoves(now, who, next);
    return next;
  };
  const auto at_end = [](const ClosingEnds& ends) {
    EXPECT_TRUE(ends[0].handshake.finished() && ends[1].handshake.finished());
  };
  for (const bool both : {false, true}) {
    EXPECT_GT(
        Explore(ClosingEnds{{{.user_closes = true}, {.user_closes = both}}},
                moves, at_end),
        100u);
  }
}

}  // namespace
}  // namespace faultline::internal
