#include "transport/memory/retirement.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

// Adds '+' for OK and '-' for an error.
Region::Done Into(std::string& answers) {
  return [&answers](const absl::Status& status) {
    answers += status.ok() ? '+' : '-';
  };
}

// A registration with one MR, that a caller waits for.
uint64_t Revoke(Retirement& retirement, std::string& answers) {
  const uint64_t generation = retirement.Begin();
  retirement.NoteRegistered(generation);
  retirement.Await(generation, Into(answers));
  return generation;
}

TEST(Retirement, SaysOkOnlyWhenAllEarlierRegistrationsAreGoneInAnyOrder) {
  // Event 2n is the end of the users of generation n, and 2n + 1 of its MR.
  std::array<int, 6> events = {0, 1, 2, 3, 4, 5};
  do {
    Retirement retirement(nullptr);
    std::array<std::string, 3> answers;
    for (std::string& each : answers) Revoke(retirement, each);
    unsigned happened = 0;
    for (const int event : events) {
      if (event % 2 == 0) {
        retirement.NoteUnused(event / 2);
      } else {
        retirement.NoteDeregistered(event / 2, absl::OkStatus());
      }
      happened |= 1 << event;
      for (int n = 0; n < 3; ++n) {
        const unsigned needed = (4 << 2 * n) - 1;
        ASSERT_EQ(answers[n], (happened & needed) == needed ? "+" : "");
      }
    }
  } while (std::ranges::next_permutation(events).found);
}

TEST(Retirement, TellsOfARefusalOnceAndOnlyThoseWhomItHoldsUp) {
  Retirement retirement(nullptr);
  std::array<std::string, 3> answers;
  for (std::string& each : answers) {
    retirement.NoteUnused(Revoke(retirement, each));
  }
  for (int tries = 0; tries < 2; ++tries) {
    retirement.NoteDeregistered(1, absl::UnavailableError("EBUSY"));
  }
  EXPECT_EQ(answers, (std::array<std::string, 3>{"", "-", "-"}));
  for (const uint64_t generation : {2, 1, 0}) {
    retirement.NoteDeregistered(generation, absl::OkStatus());
  }
  EXPECT_EQ(answers, (std::array<std::string, 3>{"+", "-+", "-+"}));
}

TEST(Retirement, WaitsForTheMrOnEveryDevice) {
  Retirement retirement(nullptr);
  std::string answers;
  const uint64_t generation = Revoke(retirement, answers);
  retirement.NoteRegistered(generation);
  retirement.NoteUnused(generation);
  retirement.NoteDeregistered(generation, absl::OkStatus());
  EXPECT_EQ(answers, "");
  retirement.NoteDeregistered(generation, absl::OkStatus());
  EXPECT_EQ(answers, "+");
}

TEST(Retirement, AtCloseEveryCallerHearsTheTruthAndUsersNoLongerCount) {
  Retirement retirement(nullptr);
  std::string answers;
  const uint64_t generation = Revoke(retirement, answers);
  retirement.Close();
  EXPECT_EQ(answers, "-");
  retirement.NoteDeregistered(generation, absl::OkStatus());
  EXPECT_EQ(answers, "-+");
}

TEST(Retirement, DefersItsAnswersUntilItIsOrphaned) {
  std::function<void()> deferred;
  const Retirement::Defer defer = [&](std::function<void()> answer) {
    deferred = std::move(answer);
  };
  Retirement retirement(&defer);
  const uint64_t generation = retirement.Begin();
  retirement.NoteUnused(generation);
  std::string answers;
  retirement.Await(generation, Into(answers));
  EXPECT_EQ(answers, "");
  deferred();
  retirement.Orphan();
  retirement.Await(generation, Into(answers));
  EXPECT_EQ(answers, "++");
}

TEST(Retirement, AnswersTheRestIfOneCallerDestroysIt) {
  auto retirement = std::make_unique<Retirement>(nullptr);
  const uint64_t generation = retirement->Begin();
  std::string answers;
  retirement->Await(generation,
                    [&](const absl::Status&) { retirement.reset(); });
  retirement->Await(generation, Into(answers));
  retirement->NoteUnused(generation);
  EXPECT_EQ(answers, "+");
}

}  // namespace
}  // namespace faultline::internal
