// Promise 5: a peer's old connection cannot reach memory behind a new one.
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

TEST(Fencing, AnEndpointIsNotReadyAgainWhileAnOldQpCanTakeALatePut) {
  Cluster cluster(R"(
      put: point name=put -> pass
      packet host=writer kind=request after=put nth=1 -> delay 500ms
      modify_qp host=target to=ERR -> EINVAL
      modify_qp host=target to=RESET -> EINVAL optional
      destroy_qp host=target -> EBUSY)");
  cluster.Open("writer", Reconnecting());
  cluster.Open("target", Reconnecting());
  const Exposed& memory = cluster.Expose("target", 5);
  const RemoteKey key = memory.Key();
  Ends ends = cluster.Connect("writer", "target");

  cluster.Mark("put");
  const Completion late = cluster.Do([&](Callback&& done) {
    return ends.dialed.Put(cluster.Make<std::string>("stale"), key, 0,
                           std::move(done),
                           {.timeout = absl::Milliseconds(10)});
  });
  ASSERT_EQ(late.outcome, Outcome::kUnknown);
  const Completion early =
      cluster.Put(ends.dialed, key, "early", absl::Milliseconds(400));
  EXPECT_TRUE(IsTryAgain(early.status)) << early.status;
  cluster.RunFor(absl::Seconds(1));
  EXPECT_EQ(memory.bytes, "stale") << "the old QP did not take the late put";
  EXPECT_EQ(ends.dialed.info().state, EndpointState::kReconnecting);
  EXPECT_EQ(ends.accepted.info().generation, 1);

  cluster.StopFaults();
  ASSERT_TRUE(cluster.Reconnects(ends, 2));
  ASSERT_OK(cluster.Put(ends.dialed, key, "fresh").status);
  cluster.RunFor(absl::Seconds(1));
  EXPECT_EQ(memory.bytes, "fresh");
}

TEST(Fencing, CloseSaysOkOnlyOnceNoQpCanTakeAPut) {
  Cluster cluster(R"(
      modify_qp host=target to=ERR -> ignore
      destroy_qp host=target -> EBUSY)");
  Ends ends = cluster.Connect("writer", "target");
  const Exposed& memory = cluster.Expose("target", 5);
  const RemoteKey key = memory.Key();
  Answer& closed = cluster.Make<Answer>();
  ends.accepted.Close(absl::ZeroDuration(), closed.callback());
  ASSERT_TRUE(cluster.Until([&] { return closed.has_value(); }));
  EXPECT_FALSE(closed.ok());
  ASSERT_OK(cluster.Put(ends.dialed, key, "still").status);

  cluster.StopFaults();
  ASSERT_TRUE(cluster.Until([&] { return closed.ok(); }));
  EXPECT_FALSE(cluster.Put(ends.dialed, key, "after").status.ok());
  EXPECT_EQ(memory.bytes, "still");
  // Other peers keep the key.
  Ends other = cluster.Connect("other", "target");
  EXPECT_OK(cluster.Put(other.dialed, key, "other").status);
}

TEST(Fencing, APeerThatWasShutOutCannotReconnect) {
  Cluster cluster;
  cluster.Open("writer", Reconnecting());
  cluster.Open("target", Reconnecting());
  Ends ends = cluster.Connect("writer", "target");
  const RemoteKey key = cluster.Expose("target", 5).Key();
  Answer& closed = cluster.Make<Answer>();
  ends.accepted.Close(absl::ZeroDuration(), closed.callback());
  ASSERT_TRUE(cluster.Until([&] { return closed.ok(); }));

  EXPECT_FALSE(cluster.Put(ends.dialed, key, "first").status.ok());
  ASSERT_TRUE(cluster.Until(
      [&] { return ends.dialed.info().state == EndpointState::kFailed; },
      absl::Milliseconds(100)));
  EXPECT_TRUE(transport_tests::Says(ends.dialed.info().status,
                                    absl::StatusCode::kUnavailable,
                                    "closed for good"));
}

TEST(Fencing, APeerIsShutOutEvenIfItsReconnectIsAlreadyWaiting) {
  Cluster cluster(R"(
      put: point name=put -> pass
      completion host=writer queue=send after=put nth=1 -> status=RETRY_EXC_ERR
      modify_qp host=target to=ERR nth=1 -> delay 500ms)");
  cluster.Open("writer", Reconnecting());
  Ends ends = cluster.Connect("writer", "target");
  const RemoteKey key = cluster.Expose("target", 5).Key();
  cluster.Mark("put");
  ASSERT_FALSE(cluster.Put(ends.dialed, key, "first").status.ok());
  cluster.RunFor(absl::Milliseconds(250));
  ASSERT_EQ(ends.accepted.info().state, EndpointState::kReady);

  Answer& closed = cluster.Make<Answer>();
  ends.accepted.Close(absl::ZeroDuration(), closed.callback());
  ASSERT_TRUE(cluster.Until([&] { return closed.ok(); }));
  EXPECT_FALSE(cluster.Put(ends.dialed, key, "again").status.ok());
  EXPECT_EQ(ends.dialed.info().state, EndpointState::kFailed);
}

TEST(Fencing, AListenerThatDoesNotReconnectStillFencesItsOldEndpoint) {
  Cluster cluster(R"(
      put: point name=put -> pass
      packet host=writer kind=request after=put nth=1 -> delay 500ms
      modify_qp host=target to=ERR -> EINVAL
      destroy_qp host=target -> EBUSY)");
  cluster.Open("writer", Reconnecting());
  Ends ends = cluster.Connect("writer", "target");
  const RemoteKey key = cluster.Expose("target", 5).Key();
  cluster.Mark("put");
  const Completion late = cluster.Do([&](Callback&& done) {
    return ends.dialed.Put(cluster.Make<std::string>("stale"), key, 0,
                           std::move(done),
                           {.timeout = absl::Milliseconds(10)});
  });
  ASSERT_EQ(late.outcome, Outcome::kUnknown);
  cluster.RunFor(absl::Seconds(1));
  EXPECT_EQ(ends.dialed.info().state, EndpointState::kReconnecting);
  cluster.StopFaults();
  EXPECT_TRUE(
      cluster.Until([&] { return ends.dialed.info().generation == 2; }));
}

TEST(Fencing, ALateEventOfARearmedQpDoesNotFailItsNextConnection) {
  Cluster cluster("event host=b type=QP_ACCESS_ERR nth=1 -> delay 2s");
  ContextOptions options = Reconnecting();
  options.connections.rearm_queue_pairs = true;
  cluster.Open("a", options);
  Context& b = cluster.Open("b", options);
  Ends ends = cluster.Connect("a", "b");
  Exposed& exposed = cluster.Expose("b", 64);
  const RemoteKey key = exposed.Key();
  Answer& revoked = cluster.Make<Answer>();
  exposed.region.Revoke(revoked.callback());
  ASSERT_TRUE(cluster.Until([&] { return revoked.ok(); }));
  ASSERT_FALSE(cluster.Put(ends.dialed, key, "late").status.ok());
  ASSERT_TRUE(cluster.Reconnects(ends, 2));
  ASSERT_GT(b.counters()->rearmed_queue_pairs.value(), 0);

  cluster.RunFor(absl::Seconds(3));
  EXPECT_EQ(ends.accepted.info().state, EndpointState::kReady);
  EXPECT_EQ(ends.accepted.info().generation, 2U);
}

}  // namespace
}  // namespace faultline::promises
