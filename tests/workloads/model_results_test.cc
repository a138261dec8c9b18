#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/workloads/test_scene.h"

namespace faultline::workloads {
namespace {

using Results = Scene;
using enum Promise;

TEST_F(Results, ComeOnce) {
  Finish(Finish(Send()));
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "twice"));
}

TEST_F(Results, ComeBeforeCloseReturns) {
  Operation& receive = Receive();
  CloseContext();
  Finish(receive, absl::CancelledError("closed"));
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "Close returned before"));
}

TEST_F(Results, AfterCloseOperationsAreRefused) {
  CloseContext();
  Operation& receive = Receive();
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "accepted after Close"));
  receive.admission = absl::FailedPreconditionError("closed");
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Results, AfterClosePostSaysFalseAndDeregisterCallsBackAtOnce) {
  CloseContext();
  Call& post = Begin(Action::kPost);
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "Post said true"));
  post.wants_reply = false;
  Call& deregister = Begin(Action::kDeregister, 0);
  Reply(deregister);
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "did not call back"));
  deregister.returned = history_.Next();
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Results, TheLastCloseReclaimsEverything) {
  CloseContext();
  history_.calls.back().replies[0].status = absl::InternalError("1 QP is left");
  EXPECT_THAT(Verdict(), Breaks(kRecovery, "Close fails"));
}

TEST_F(Results, AFailureNeedsACauseThatCameFirst) {
  Lose(Send());
  Begin(Action::kCloseEndpoint, 1).wants_reply = false;
  EXPECT_THAT(Verdict(), Breaks(kDoneWithoutFaults, "Send failed"));
  history_.operations[0].ended = history_.Next();
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Results, ATimeoutExcusesOnlyItsOwnConnection) {
  Lose(Send()).timeout = absl::ZeroDuration();
  Become(0, EndpointState::kReconnecting);
  Become(0, EndpointState::kReady, 2);
  EXPECT_THAT(Verdict(), Kept());
  Lose(Send()).generation = 2;
  EXPECT_THAT(Verdict(), Breaks(kDoneWithoutFaults, "Send failed"));
}

TEST_F(Results, AFaultOnAThirdHostExcusesNothing) {
  workload_.hosts.resize(3);
  history_.hosts.push_back({.disturbance = {.any = true}});
  Become(0, EndpointState::kFailed);
  EXPECT_THAT(Verdict(), Breaks(kDoneWithoutFaults, "connection ended"));
}

TEST_F(Results, AGracefulCloseFinishesItsOwnWork) {
  Operation& send = Send();
  Call& close = Begin(Action::kCloseEndpoint, 0);
  close.host = 0;
  close.wants_reply = false;
  Lose(send);
  EXPECT_THAT(Verdict(), Kept());
  close.duration = absl::Seconds(2);
  EXPECT_THAT(Verdict(), Breaks(kDoneWithoutFaults, "Send failed"));
}

TEST_F(Results, OnlyALargeSendWaitsForItsReceiveAndNotForEver) {
  Operation& send = Send();
  Settle();
  EXPECT_THAT(Verdict(), Breaks(kIsolation, "held up"));
  send.eager = false;
  EXPECT_THAT(Verdict(), Kept());
  Drain();
  EXPECT_THAT(Verdict(), Breaks(kEveryResult, "no result"));
}

TEST_F(Results, ARevokeWaitsOnlyForOperationsOnItsRegion) {
  Operation& receive = Receive();
  Begin(Action::kRevoke, 0);
  Settle();
  EXPECT_THAT(Verdict(), Breaks(kDoneWithoutFaults, "Revoke is held up"));
  receive.buffer_region = 0;
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Results, OnlyItsOwnBacklogDeniesASendRoom) {
  Finish(Send(100));
  Operation& canary = Send();
  canary.admission = absl::AbortedError("no room");
  canary.starved = true;
  Settle();
  EXPECT_THAT(Verdict(), Breaks(kIsolation, "no room"));
  workload_.hosts[1].options.data.max_unexpected_bytes = 100;
  EXPECT_THAT(Verdict(), Kept());
}

TEST_F(Results, TheLogHasABound) {
  history_.hosts[1].log.resize(11);
  EXPECT_THAT(Verdict(), Kept());
  history_.hosts[1].log.resize(60);
  EXPECT_THAT(Verdict(), Breaks(kIsolation, "flooded"));
}

TEST_F(Results, ABarrierWaitsForEveryRank) {
  Call& first = Begin(Action::kBarrier, 0);
  Reply(first);
  Begin(Action::kBarrier, 0).host = 0;
  EXPECT_THAT(Verdict(), Breaks(kInterface, "before every rank"));
  first.replies[0].tick = history_.Next();
  EXPECT_THAT(Verdict(), Kept());
}

}  // namespace
}  // namespace faultline::workloads
