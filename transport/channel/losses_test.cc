#include "transport/channel/losses.h"

#include <cstdint>

#include "absl/status/status.h"
#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

Losses::Query Named(uint64_t tag, uint32_t context = 0) {
  return {.key = {tag, EndpointId{1}, context}};
}
Losses::Query FromAnyone(uint64_t tag) { return {.key = {tag}}; }
Losses::Query Skipping(Losses::Query query) {
  query.would_skip = true;
  return query;
}

// How many such receives fail in a row.
int CountFailures(Losses& losses, const Losses::Query& query) {
  int count = 0;
  for (const Loss* loss; count < 1000 && (loss = losses.Find(query)); ++count) {
    EXPECT_TRUE(absl::IsDataLoss(losses.Tell(*loss, query)));
  }
  return count;
}

TEST(Losses, EachLostMessageFailsOneReceiveThatFitsIt) {
  Losses losses;
  losses.Add({.order = 1, .tag = 5});
  losses.Add({.order = 2, .tag = 5});
  losses.Add({.order = 3, .tag = 7});
  EXPECT_EQ(CountFailures(losses, Named(6)), 0);
  EXPECT_EQ(CountFailures(losses, Named(5, /*context=*/1)), 0);
  EXPECT_EQ(CountFailures(losses, Named(5)), 2);
  Losses::Query masked = Named(6);
  masked.ignore = 1;
  EXPECT_EQ(CountFailures(losses, masked), 1);
  EXPECT_TRUE(losses.empty());
}

TEST(Losses, TheVaguerALossTheFewerReceivesItFails) {
  for (const Loss::Kind kind :
       {Loss::Kind::kPossible, Loss::Kind::kLost, Loss::Kind::kDropped}) {
    Losses losses;
    losses.Add({.kind = kind, .tag = 5});
    EXPECT_NE(losses.Find(Skipping(FromAnyone(5))), nullptr);
    EXPECT_EQ(losses.Find(Named(5)) != nullptr, kind != Loss::Kind::kPossible);
    EXPECT_EQ(losses.Find(FromAnyone(5)) != nullptr,
              kind == Loss::Kind::kDropped);
  }
}

TEST(Losses, AMessageFromBeforeALossIsReceivedFirst) {
  Losses losses;
  losses.Add({.order = 30, .tag = 5});
  losses.Add({.order = 10, .tag = 5});
  Losses::Query query = Skipping(Named(5));
  query.order = 5;
  EXPECT_EQ(CountFailures(losses, query), 0);
  query.order = 20;
  EXPECT_EQ(CountFailures(losses, query), 1);
}

TEST(Losses, DropsAreToldOnceForEachTag) {
  Losses losses;
  for (uint64_t order = 0; order < 6; ++order) {
    losses.Add(
        {.kind = Loss::Kind::kDropped, .order = order, .tag = order % 2});
  }
  EXPECT_EQ(CountFailures(losses, FromAnyone(0)), 1);
  EXPECT_TRUE(losses.has_dropped());
  EXPECT_EQ(CountFailures(losses, FromAnyone(1)), 1);
  EXPECT_FALSE(losses.has_dropped());
}

TEST(Losses, VagueOnesInARowAreToldOnceInEachContext) {
  Losses losses;
  for (const uint64_t order : {1, 2}) {
    losses.Add({.kind = Loss::Kind::kPossible,
                .order = order,
                .unknown_bits = UINT64_MAX,
                .any_context = true});
  }
  EXPECT_EQ(CountFailures(losses, Skipping(Named(5))), 1);
  EXPECT_EQ(CountFailures(losses, Skipping(Named(6))), 0);
  EXPECT_EQ(CountFailures(losses, Skipping(Named(5, /*context=*/1))), 1);
}

TEST(Losses, BeyondTheBoundEveryLostMessageStillFitsSomeLoss) {
  Losses losses;
  constexpr uint64_t kLost = 2 * Losses::kMost;
  for (uint64_t i = 0; i < kLost; ++i) {
    losses.Add({.order = i, .tag = i, .context = static_cast<uint32_t>(i % 3)});
  }
  for (uint64_t i = 0; i < kLost; ++i) {
    EXPECT_NE(losses.Find(Named(i, i % 3)), nullptr) << i;
  }
  EXPECT_EQ(losses.Find(Named(kLost)), nullptr);
}

TEST(Losses, NoMoreThanTheBoundAreKept) {
  Losses losses;
  for (uint64_t i = 0; i < 2 * Losses::kMost; ++i) losses.Add({.order = i});
  EXPECT_EQ(CountFailures(losses, Named(0)), int{Losses::kMost});
}

}  // namespace
}  // namespace faultline::internal
