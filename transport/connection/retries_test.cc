#include "transport/connection/retries.h"

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

AttemptFailure NobodyThere() {
  return {.cause = absl::UnavailableError("refused"), .inconclusive = true};
}

AttemptFailure BadAttributes() {
  return {.cause = absl::InvalidArgumentError("EINVAL"), .attempts = 2};
}

TEST(Retries, AnAbsentPeerIsTriedAgainOnTheSamePort) {
  Retries retries;
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(retries.AttemptFailed(NobodyThere(), false));
  }
  EXPECT_EQ(retries.port_turn(), 0U);
  EXPECT_EQ(retries.failed_attempts(), 100);
}

TEST(Retries, ALastingCauseGetsOneAttemptOnEachPortAndIsTheOneReported) {
  Retries retries;
  retries.AttemptFailed(NobodyThere(), false);
  EXPECT_TRUE(retries.AttemptFailed(BadAttributes(), false));
  EXPECT_EQ(retries.port_turn(), 1U);
  retries.AttemptFailed(NobodyThere(), false);
  EXPECT_EQ(retries.failure().cause, BadAttributes().cause);
  EXPECT_FALSE(retries.AttemptFailed(BadAttributes(), false));
}

TEST(Retries, AReconnectEndsEarlyOnlyIfThePeerClosedForGood) {
  Retries retries;
  for (int i = 0; i < 5; ++i) {
    ASSERT_TRUE(retries.AttemptFailed(BadAttributes(), true));
  }
  EXPECT_FALSE(retries.AttemptFailed(
      {.cause = absl::CancelledError("closed"), .attempts = 1}, true));
  EXPECT_TRUE(absl::IsCancelled(retries.failure().cause));
}

TEST(Retries, ShortLivedConnectionsBackOffAndMoveOnUntilOneLasts) {
  Retries retries;
  absl::Time now = absl::UnixEpoch();
  const auto pause_after = [&](absl::Duration life) {
    retries.Connected(now);
    now += life;
    retries.ConnectionFailed(now, /*was_the_first=*/false);
    return retries.next_at() - now;
  };
  const absl::Duration first = pause_after(absl::Seconds(1));
  EXPECT_GT(pause_after(absl::Seconds(1)), first);
  EXPECT_EQ(retries.port_turn(), 2U);
  EXPECT_EQ(pause_after(Retries::kHealthyAge), first);
  EXPECT_EQ(retries.port_turn(), 0U);
}

}  // namespace
}  // namespace faultline::internal
