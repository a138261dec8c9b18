#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/workloads/test_scene.h"

namespace faultline::workloads {
namespace {

using enum Promise;

class Memory : public Scene {
 protected:
  // Operation 0 has the bytes that the region starts with.
  Memory() { Finish(Flush()); }

  Operation& Atomic(Action action, uint64_t operand) {
    return Start(
        {.action = action,
         .end = 0,
         .key = 0,
         .offset = action == Action::kCompareSwap ? kSwapWord : kAddWord,
         .operand = operand});
  }
};

TEST_F(Memory, ADonePutHasLanded) {
  Operation& put = Finish(Put());
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "not there"));
  history_.sightings.clear();
  Land(put);
  Sight();
  EXPECT_THAT(Verdict(), Kept());
  memory_[40] ^= 1;
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "nobody put"));
}

TEST_F(Memory, APutThatFailedMayLandInPart) {
  Disturb();
  const std::string before = memory_;
  Land(Lose(Put(), Outcome::kFailed));
  memory_.replace(20, 44, before, 20);
  Sight();
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Memory, AFlushVouchesForAnInjectedPut) {
  Put().style = Style::kInjected;
  Sight();
  EXPECT_THAT(Verdict(), Kept());
  Finish(Flush());
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kFlushCovers, "not there"));
}

TEST_F(Memory, ANotificationComesAfterItsBytes) {
  Put().action = Action::kPutAndNotify;
  Finish(Start({.action = Action::kExpectNotification, .host = 1, .end = 1}));
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "not there"));
}

TEST_F(Memory, ASecondRevokeAnswersForTheFirst) {
  Begin(Action::kRevoke, 0);
  Finish(Land(Put()));
  Reply(Begin(Action::kDeregister, 0));
  EXPECT_THAT(Verdict(), Kept());
  Finish(Put());
  EXPECT_THAT(Verdict(), Breaks(kRevokeIsTrue, "had ended"));
}

TEST_F(Memory, APutOnItsWayDoesNotLandAfterARevoke) {
  Operation& put = Put();
  Reply(Begin(Action::kRevoke, 0));
  Sight();
  Land(Lose(put));
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRevokeIsTrue, "no longer may"));
}

TEST_F(Memory, ARevokedKeyIsNotGivenOutAgain) {
  Reply(Begin(Action::kRevoke, 0));
  history_.keys.push_back({0, history_.Next(), "second"});
  EXPECT_THAT(Verdict(), Kept());
  history_.keys.push_back({0, history_.Next(), "first"});
  EXPECT_THAT(Verdict(), Breaks(kRevokeIsTrue, "given out again"));
}

TEST_F(Memory, APutDoesNotLandAfterAReconnect) {
  Disturb();
  Operation& old = Lose(Put());
  Become(0, EndpointState::kReconnecting);
  Become(0, EndpointState::kReady, 2);
  Sight();
  Finish(Land(Put(2)));
  Sight();
  EXPECT_THAT(Verdict(), Kept());
  Land(old);
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kNoLateAccess, "no longer may"));
}

TEST_F(Memory, NothingIsDoneOnceTheTargetHasClosed) {
  Reply(Begin(Action::kCloseEndpoint, 1));
  Lose(Put());
  EXPECT_THAT(Verdict(), Kept());
  Finish(Put());
  EXPECT_THAT(Verdict(), Breaks(kNoLateAccess, "had ended"));
}

TEST_F(Memory, AnAddTakesEffectOnce) {
  Finish(Atomic(Action::kAdd, 1));
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "not in the sum"));
  history_.sightings.clear();
  Finish(Atomic(Action::kFetchAdd, 4)).result.value = 1;
  SetWord(kAddWord, 5);
  Sight();
  EXPECT_THAT(Verdict(), Kept());
  SetWord(kAddWord, 13);
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "more than was added"));
}

TEST_F(Memory, AFailedAtomicHasNoEffect) {
  Disturb();
  Lose(Atomic(Action::kAdd, 1), Outcome::kFailed);
  SetWord(kAddWord, 1);
  Sight();
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "that failed"));
}

TEST_F(Memory, OnlyOneSwapTakesAValue) {
  Finish(Atomic(Action::kCompareSwap, 7));
  Operation& second = Finish(Atomic(Action::kCompareSwap, 8));
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "swapped out"));
  second.result.value = 7;
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Memory, ABufferIsReleasedOnceAndLeftAlone) {
  Operation& put = Finish(Put());
  put.trespass = "written";
  EXPECT_THAT(Verdict(), Breaks(kBufferRelease, "within reach"));
  put.trespass.clear();
  put.style = Style::kOnRelease;
  put.releases = 1;
  put.released = put.started;
  EXPECT_THAT(Verdict(), Breaks(kBufferRelease, "before the result"));
}

}  // namespace
}  // namespace faultline::workloads
