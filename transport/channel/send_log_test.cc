#include "transport/channel/send_log.h"

#include <algorithm>
#include <cstdint>

#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

TEST(SendLog, GivesTheLabelsOfTheLatestMessagesOldestFirst) {
  SendLog log;
  for (uint64_t sent = 0; sent < 3 * SendHistory::kMostLabels; ++sent) {
    const SendHistory history = log.Summarize(1);
    ASSERT_EQ(history.latest.size(),
              std::min<uint64_t>(sent, SendHistory::kMostLabels));
    uint64_t tag = sent - history.latest.size();
    for (const Label& label : history.latest) ASSERT_EQ(label.tag, tag++);
    log.NoteMessage(sent, 0);
  }
}

TEST(SendLog, CountsAndConfirmsEachFlowByItself) {
  SendLog log;
  log.NoteMessage(1, 0);
  for (int i = 0; i < 5; ++i) log.NoteCookie(kSignals);
  log.Confirm(kSignals, /*doubtful=*/2);
  const SendHistory history = log.Summarize(9);
  EXPECT_EQ(history.endpoint, 9u);
  EXPECT_EQ(history.sent, (decltype(history.sent){5, 1, 0}));
  EXPECT_EQ(history.confirmed, (decltype(history.sent){3, 0, 0}));
}

}  // namespace
}  // namespace faultline::internal
