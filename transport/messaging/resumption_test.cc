#include "transport/messaging/resumption.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

constexpr uint64_t kInstance = 5;
constexpr uint64_t kEndpoint = 6;

// An endpoint whose connection failed after two messages.
ReceiveLog AfterTwo() {
  return {.instance = kInstance,
          .endpoint = kEndpoint,
          .seen = {0, 2, 0},
          .seen_at_failure = {0, 2, 0}};
}

SendHistory Sent(const std::vector<uint64_t>& tags) {
  SendHistory history = {kEndpoint, {0, tags.size(), 0}};
  for (const uint64_t tag : tags) history.latest.push_back({tag});
  return history;
}

// The tags of the losses, with "?" for a inconclusive one and "c" for a cookie.
std::string Lost(ReceiveLog& log, const SendHistory* history,
                 uint64_t instance = kInstance) {
  std::string text;
  for (const Loss& loss :
       Resume(log, {.peer_instance = instance, .history = history})) {
    absl::StrAppend(&text, loss.any_context ? "?"
                           : loss.context > UINT16_MAX
                               ? "c"
                               : absl::StrCat(loss.tag));
  }
  return text;
}

TEST(Resume, WhatWasSentAndNotSeenIsLostInOrderAndOnlyOnce) {
  ReceiveLog log = AfterTwo();
  SendHistory history = Sent({1, 2, 3, 4});
  history.sent[kSignals] = 1;
  EXPECT_EQ(Lost(log, &history), "c34");
  EXPECT_EQ(Lost(log, &history), "");
}

TEST(Resume, AnActiveMessageHasNoReceiveToFail) {
  ReceiveLog log = AfterTwo();
  SendHistory history = Sent({1, 2, 3, 4});
  history.latest[2].context = Label::kActive;
  EXPECT_EQ(Lost(log, &history), "4");
}

TEST(Resume, AReceiveThatFailedWithTheConnectionCountsForOneMessageThatFits) {
  ReceiveLog log = AfterTwo();
  log.failed = {
      {{.tag = 3}, 0}, {{.tag = 4, .context = 1}, 0}, {{.tag = 6}, 1}};
  const SendHistory history = Sent({1, 2, 3, 3, 4, 7});
  EXPECT_EQ(Lost(log, &history), "34");
}

TEST(Resume, ItCountsForNothingIfMoreHasArrivedSince) {
  ReceiveLog log = AfterTwo();
  log.failed = {{{.tag = 3}, 0}};
  ++log.seen[kMessages];
  const SendHistory history = Sent({1, 2, 3, 3});
  EXPECT_EQ(Lost(log, &history), "3");
}

TEST(Resume, MessagesWithNoLabelLeftComeFirstAsOneVagueLoss) {
  ReceiveLog log = AfterTwo();
  SendHistory history = Sent({8, 9});
  history.sent[kMessages] = 10;
  EXPECT_EQ(Lost(log, &history), "?89");
}

TEST(Resume, AnOldPeerOrANewEndpointOfThePeerMayHaveLostAnything) {
  ReceiveLog log = AfterTwo();
  EXPECT_EQ(Lost(log, nullptr), "?");
  const SendHistory fresh = {.endpoint = kEndpoint + 1};
  EXPECT_EQ(Lost(log, &fresh), "?");
  EXPECT_EQ(log.seen[kMessages], 0u);
}

TEST(Resume, APeerThatHasRestartedStartsAfresh) {
  ReceiveLog log = AfterTwo();
  const SendHistory fresh = {.endpoint = kEndpoint};
  EXPECT_EQ(Lost(log, &fresh, kInstance + 1), "");
}

TEST(Resume, AFirstConnectionIsToldOfAllThatWentToAbandonedOnes) {
  ReceiveLog log;
  SendHistory history = Sent({1, 2, 3});
  history.confirmed[kMessages] = 2;
  EXPECT_EQ(Resume(log, {true, kInstance, &history}).size(), 3u);
}

TEST(Resume, ARestartedListenerIsToldOnlyOfWhatWasNeverAcknowledged) {
  ReceiveLog log = {.joined_late = true};
  SendHistory history = Sent({1, 2, 3});
  history.confirmed[kMessages] = 2;
  const std::vector<Loss> losses = Resume(log, {true, kInstance, &history});
  ASSERT_EQ(losses.size(), 1u);
  EXPECT_EQ(losses[0].tag, 3u);
}

TEST(Resume, AnAbsurdHistoryCostsLittle) {
  ReceiveLog log = AfterTwo();
  const SendHistory huge = {kEndpoint, {UINT64_MAX, UINT64_MAX, UINT64_MAX}};
  EXPECT_EQ(Lost(log, &huge).size(), 2 * Losses::kMost + 1);
  const SendHistory shrunk = Sent({1});
  EXPECT_EQ(Lost(log, &shrunk), "");
}

}  // namespace
}  // namespace faultline::internal
