#include "transport/connection/settlement.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "transport/testing/explore.h"

namespace faultline::internal {
namespace {

using Step = Settlement::Step;

TEST(Settlement, ConcludesAtOnceIfNothingCanHaveArrived) {
  Settlement settlement;
  settlement.NeverExposed();
  settlement.Drained();
  EXPECT_EQ(settlement.Next(), Step::kConclude);
  EXPECT_EQ(settlement.Next(), Step::kWait);
}

// A settlement, and what has happened around it.
struct Teardown {
  Settlement settlement;
  bool will_fence = false;
  bool may_close = false;
  bool drained = false;
  bool fenced = false;
  bool gave_up = false;
  bool closed = false;
  Step asked = Step::kWait;
  uint8_t collections = 0;
  uint8_t last_collections = 0;
  uint8_t conclusions = 0;
};

// Whether there was a step to take.
bool TakeStep(Teardown& state) {
  const Step step = state.settlement.Next();
  if (step == Step::kWait) return false;
  EXPECT_EQ(state.asked, Step::kWait) << "a step during a collection";
  if (step == Step::kConclude) {
    EXPECT_TRUE(state.last_collections > 0 ||
                (state.gave_up && state.collections > 0));
    ++state.conclusions;
    return true;
  }
  EXPECT_EQ(state.last_collections, 0);
  EXPECT_TRUE(step == Step::kCollectLast ? state.fenced : state.drained);
  state.asked = step;
  return true;
}

std::vector<Teardown> Moves(const Teardown& now) {
  EXPECT_EQ(now.settlement.fenced(), now.last_collections > 0);
  EXPECT_EQ(now.settlement.collecting(), now.asked != Step::kWait);
  std::vector<Teardown> moves;
  const auto once = [&](bool Teardown::* event, void (Settlement::*tell)()) {
    if (now.*event) return;
    Teardown& next = moves.emplace_back(now);
    next.*event = true;
    (next.settlement.*tell)();
  };
  once(&Teardown::drained, &Settlement::Drained);
  once(&Teardown::gave_up, &Settlement::GiveUp);
  if (now.will_fence) once(&Teardown::fenced, &Settlement::Fenced);
  if (now.may_close && !now.closed) {
    Teardown& next = moves.emplace_back(now);
    next.closed = true;
    next.conclusions += next.settlement.ConcludeNow();
  }
  if (now.asked != Step::kWait) {
    Teardown& next = moves.emplace_back(now);
    next.settlement.Collected();
    ++next.collections;
    next.last_collections += now.asked == Step::kCollectLast;
    next.asked = Step::kWait;
  }
  if (Teardown next = now; TakeStep(next)) moves.push_back(next);
  return moves;
}

TEST(Settlement, DeliversAndThenConcludesOnceInEveryOrderOfEvents) {
  const auto at_end = [](const Teardown& state) {
    EXPECT_EQ(state.conclusions, 1);
    EXPECT_EQ(state.last_collections, state.will_fence ? 1 : 0);
  };
  for (const bool will_fence : {false, true}) {
    for (const bool may_close : {false, true}) {
      EXPECT_GT(
          Explore(Teardown{.will_fence = will_fence, .may_close = may_close},
                  Moves, at_end),
          5u);
    }
  }
}

}  // namespace
}  // namespace faultline::internal
