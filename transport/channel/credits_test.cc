#include "transport/channel/credits.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "transport/testing/explore.h"

namespace faultline::internal {
namespace {

Parameters Windows(uint16_t messages, uint16_t controls, uint8_t withheld = 0) {
  return {.windows = {0, messages, 0, controls},
          .extension = Parameters::Extension{.withheld = withheld}};
}

Credits Opened(const Parameters& own, const Parameters& peer) {
  Credits credits;
  credits.Open(own, peer);
  return credits;
}

TEST(Credits, AreDueAtHalfTheWindowAndNotWhileTheyAreWithheld) {
  Credits credits = Opened(Windows(5, 4), Windows(1, 4));
  credits.Use(kMessages, 3);
  EXPECT_FALSE(credits.Return(kMessages, 2));
  credits.Withhold(kMessages);
  EXPECT_FALSE(credits.AreDue());
  EXPECT_TRUE(credits.Release(kMessages));
  uint16_t counts[kCreditedFlows];
  credits.Grant(counts);
  EXPECT_EQ(counts[kMessages], 3);
  EXPECT_EQ(credits.granted(kMessages), 5);
  EXPECT_FALSE(credits.AreDue());
}

TEST(Credits, ARefillBeyondThePeersWindowChangesNothing) {
  Credits credits = Opened(Windows(5, 4), Windows(1, 4));
  credits.Spend(kMessages);
  EXPECT_FALSE(credits.Refill({0, 1, 0, 1}));
  EXPECT_FALSE(credits.Has(kMessages));
  EXPECT_TRUE(credits.Refill({0, 1, 0, 0}));
  EXPECT_TRUE(credits.Has(kMessages));
}

TEST(Credits, StartWithheldOnlyIfBothEndsKnowOfThatAndNeverForControl) {
  const Parameters full = Windows(2, 4, /*withheld=*/0xff);
  Parameters peer = Windows(2, 4);
  EXPECT_EQ(Opened(full, peer).granted(kMessages), 0);
  EXPECT_FALSE(Opened(peer, full).Has(kMessages));
  EXPECT_TRUE(Opened(peer, full).HasForControl());
  peer.extension.reset();
  EXPECT_EQ(Opened(full, peer).granted(kMessages), 2);
}

// One of two ends, which follow the channel's rules for credits.
struct CreditedEnd {
  struct Grant {
    uint16_t counts[kCreditedFlows];
  };

  Credits credits;
  // What its user has yet to send: messages, and such things as a CTS.
  uint16_t messages = 0;
  uint16_t controls = 0;
  // What is on its way to it.
  uint16_t messages_coming = 0;
  uint16_t controls_coming = 0;
  std::array<Grant, 6> grants = {};
};
using CreditedEnds = std::array<CreditedEnd, 2>;

void AddCreditMoves(const CreditedEnds& now, int who,
                    std::vector<CreditedEnds>& moves) {
  const auto move = [&](bool possible, auto act) {
    if (!possible) return;
    CreditedEnds& next = moves.emplace_back(now);
    act(next[who], next[1 - who]);
  };
  const CreditedEnd& end = now[who];
  move(end.messages > 0 && end.credits.Has(kMessages),
       [](CreditedEnd& self, CreditedEnd& peer) {
         --self.messages;
         self.credits.Spend(kMessages);
         ++peer.messages_coming;
       });
  move(
      (end.controls > 0 || end.credits.AreDue()) && end.credits.HasForControl(),
      [](CreditedEnd& self, CreditedEnd& peer) {
        if (self.controls > 0) --self.controls;
        self.credits.Grant(peer.grants.at(peer.controls_coming++).counts);
        self.credits.Spend(kControl);
      });
  move(end.messages_coming > 0, [](CreditedEnd& self, CreditedEnd&) {
    --self.messages_coming;
    self.credits.Use(kMessages, 1);
    self.credits.Return(kMessages, 1);
  });
  move(end.controls_coming > 0, [](CreditedEnd& self, CreditedEnd&) {
    self.credits.Use(kControl, 1);
    EXPECT_TRUE(self.credits.Refill(self.grants.front().counts));
    self.credits.Return(kControl, 1);
    self.grants.front() = {};
    std::ranges::rotate(self.grants, self.grants.begin() + 1);
    --self.controls_coming;
  });
}

TEST(Credits, TwoEndsSendEverythingAndFallSilentInEveryInterleaving) {
  const auto moves = [](const CreditedEnds& now) {
    std::vector<CreditedEnds> next;
    for (const int who : {0, 1}) AddCreditMoves(now, who, next);
    return next;
  };
  const auto at_end = [](const CreditedEnds& ends) {
    for (const CreditedEnd& end : ends) {
      EXPECT_EQ(end.messages + end.controls, 0) << "a deadlock";
    }
  };
  const struct {
    uint16_t control_window;
    uint16_t messages[2];
    uint16_t controls[2];
  } cases[] = {{kMinControlWindow, {0, 0}, {5, 5}},
               {kMinControlWindow + 1, {0, 0}, {5, 4}},
               {kMinControlWindow + 2, {0, 0}, {7, 1}},
               {kMinControlWindow, {3, 2}, {0, 0}},
               {kMinControlWindow, {2, 0}, {0, 4}}};
  for (const auto& [window, messages, controls] : cases) {
    SCOPED_TRACE(absl::StrCat("controls ", controls[0], " and ", controls[1]));
    const Parameters a = Windows(2, kMinControlWindow);
    const Parameters b = Windows(1, window);
    const CreditedEnds start = {{{Opened(a, b), messages[0], controls[0]},
                                 {Opened(b, a), messages[1], controls[1]}}};
    EXPECT_GT(Explore(start, moves, at_end), 50u);
  }
}

}  // namespace
}  // namespace faultline::internal
