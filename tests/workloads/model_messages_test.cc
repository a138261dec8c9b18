#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/workloads/test_scene.h"

namespace faultline::workloads {
namespace {

using Messages = Scene;
using enum Promise;

TEST_F(Messages, ADoneSendMustArriveWhateverTheFaults) {
  Disturb();
  const Operation& send = Finish(Send());
  Lose(Receive(), Outcome::kFailed);
  Drain();
  EXPECT_THAT(Verdict(), Breaks(kDoneIsDelivered, "never arrived"));
  EXPECT_FALSE(IsComplete(workload_, history_));
  Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Kept());
  EXPECT_TRUE(IsComplete(workload_, history_));
}

TEST_F(Messages, TheOrphanBoundExcusesALossOnlyIfPassedAndTold) {
  Disturb();
  Finish(Send(100));
  Become(1, EndpointState::kFailed);
  Drain();
  workload_.hosts[1].options.data.max_orphaned_bytes = 227;
  EXPECT_THAT(Verdict(), Breaks(kDoneIsDelivered, "never arrived"));
  Lose(Receive(), Outcome::kFailed);
  EXPECT_THAT(Verdict(), Kept());
  workload_.hosts[1].options.data.max_orphaned_bytes = 228;
  EXPECT_THAT(Verdict(), Breaks(kDoneIsDelivered, "never arrived"));
}

TEST_F(Messages, AReceivePassesALostMessageOnlyOnceTold) {
  Disturb();
  Lose(Send());
  const Operation& second = Finish(Send());
  Operation& told = Lose(Receive(), Outcome::kFailed);
  Deliver(second, Receive());
  EXPECT_THAT(Verdict(), Kept());
  told.tag = 1;
  EXPECT_THAT(Verdict(), Breaks(kNoSilentGap, "went past"));
}

TEST_F(Messages, AReceiveThatMerelyTimesOutTellsOfNoLoss) {
  Disturb();
  Lose(Send());
  Operation& idle = Receive();
  idle.end = kNone;
  idle.timeout = absl::ZeroDuration();
  Finish(idle, absl::DeadlineExceededError("nothing came"));
  const Operation& second = Finish(Send());
  Deliver(second, Receive());
  EXPECT_THAT(Verdict(), Breaks(kNoSilentGap, "went past"));
}

TEST_F(Messages, AFlushVouchesForWhatWasInjectedBeforeIt) {
  Disturb();
  Send().style = Style::kInjected;
  Operation& flush = Finish(Flush());
  Drain();
  EXPECT_THAT(Verdict(), Breaks(kFlushCovers, "never arrived"));
  flush.result = {absl::UnavailableError("lost"), Outcome::kUnknown};
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Messages, HaveTheirOwnBytes) {
  const Operation& send = Finish(Send(100));
  Operation& receive = Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Kept());
  receive.digest = Digest::Of(MessageBytes(send.id, 50) + MessageBytes(9, 50));
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "nobody sent"));
}

TEST_F(Messages, ArriveOnce) {
  const Operation& send = Finish(Send());
  Deliver(send, Receive());
  Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "twice"));
}

TEST_F(Messages, MatchInOrderWithinATag) {
  Operation& first = Finish(Send());
  const Operation& second = Finish(Send());
  Deliver(second, Receive());
  Operation& late = Deliver(first, Receive());
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "message overtook"));
  first.tag = late.tag = late.result.tag = 1;
  EXPECT_THAT(Verdict(), Kept());
  late.tag = 2;
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "does not fit"));
}

TEST_F(Messages, GoToTheOldestReceive) {
  Operation& oldest = Receive();
  const Operation& send = Finish(Send());
  Deliver(send, Receive());
  oldest.cancelled = history_.Next();
  Finish(oldest, absl::CancelledError(""));
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "receive overtook"));
}

TEST_F(Messages, OneThatFailedNeverArrives) {
  Disturb();
  Operation& send = Lose(Send(), Outcome::kUnknown);
  Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Kept());
  send.result.outcome = Outcome::kFailed;
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "refused or failed"));
}

TEST_F(Messages, ASynchronousSendWaitsForItsReceive) {
  Operation& send = Finish(Send());
  send.synchronous = true;
  Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "synchronous"));
}

TEST_F(Messages, EndpointCloseDropsThem) {
  const Operation& send = Finish(Send());
  history_.ends[1].closed = history_.Next();
  Drain();
  EXPECT_THAT(Verdict(), Kept());
  Deliver(send, Receive());
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "endpoint's Close"));
}

TEST_F(Messages, AnActiveOneRunsItsHandlerOnce) {
  const Operation& send =
      Finish(Start({.action = Action::kSendActive, .end = 0, .size = 8}));
  Drain();
  EXPECT_THAT(Verdict(), Breaks(kDoneIsDelivered, "never arrived"));
  history_.active_messages.push_back(
      {1, kId, 0, 8, Digest::Of(MessageBytes(send.id, 8)), history_.Next()});
  EXPECT_THAT(Verdict(), Kept());
  history_.active_messages.push_back(history_.active_messages.back());
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "twice"));
}

TEST_F(Messages, SignalsAreCounted) {
  const Operation expect = {
      .action = Action::kExpectSignal, .host = 1, .end = 1};
  Finish(Start({.action = Action::kSignal, .end = 0}));
  Drain();
  EXPECT_THAT(Verdict(), Breaks(kDoneIsDelivered, "signal"));
  Finish(Start(expect));
  EXPECT_THAT(Verdict(), Kept());
  Finish(Start(expect));
  EXPECT_THAT(Verdict(), Breaks(kRightBytesInOrder, "nothing that was sent"));
}

TEST_F(Messages, ALostSignalFailsAnExpectation) {
  Disturb();
  Lose(Start({.action = Action::kSignal, .end = 0}), Outcome::kFailed);
  Finish(Start({.action = Action::kSignal, .end = 0}));
  Finish(Start({.action = Action::kExpectSignal, .host = 1, .end = 1}));
  EXPECT_THAT(Verdict(), Breaks(kNoSilentGap, "lost signal"));
}

TEST_F(Messages, UnreadOnesStayWithinTheBoundAndAWindow) {
  DataPathOptions& data = workload_.hosts[1].options.data;
  data.lanes = {{.receive_depth = 4, .buffer_bytes = 128}};
  for (int i = 0; i < 8; ++i) Finish(Send(72));
  for (int i = 0; i < 8; ++i) Deliver(history_.operations[i], Receive());
  data.max_unexpected_bytes = 8 * 200 - 4 * 256;
  EXPECT_THAT(Verdict(), Kept());
  --data.max_unexpected_bytes;
  EXPECT_THAT(Verdict(), Breaks(kIsolation, "more unread messages"));
}

TEST_F(Messages, OrphansStayWithinTheirBound) {
  Disturb();
  const Operation& send = Finish(Send(72));
  Become(1, EndpointState::kFailed);
  Deliver(send, Receive());
  workload_.hosts[1].options.data.max_orphaned_bytes = 199;
  EXPECT_THAT(Verdict(), Breaks(kIsolation, "ended endpoints"));
}

}  // namespace
}  // namespace faultline::workloads
