// Promise 2: there is no silent gap.
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

TEST(Gaps, ALargeMessageThatWasLostFailsTheReceiveThatWouldHaveTakenIt) {
  Cluster cluster(R"(
      sent: point name=sent -> pass
      completion host=sender queue=send after=sent nth=1 -> status=RETRY_EXC_ERR)");
  cluster.Open("sender", Reconnecting());
  cluster.Open("receiver", Reconnecting());
  Ends ends = cluster.Connect("sender", "receiver");
  Result& large = cluster.Make<Result>();
  ASSERT_OK(cluster.Send(ends.dialed, 1, "before").status);
  ASSERT_OK(ends.dialed.Send(1, cluster.Make<std::string>(Pattern(1, 20000)),
                             large.callback()));
  ASSERT_OK(cluster.Send(ends.dialed, 1, "after").status);
  cluster.RunFor(absl::Milliseconds(1));

  cluster.Mark("sent");
  const Completion signal = cluster.Do(
      [&](Callback&& done) { return ends.dialed.Signal(1, std::move(done)); });
  ASSERT_FALSE(signal.status.ok());
  ASSERT_TRUE(cluster.Reconnects(ends, 2));
  ASSERT_TRUE(large.has_value() && !large->status.ok());

  EXPECT_TRUE(Holds(cluster.Receive(ends.accepted, 1), "before"));
  const Envelope place = cluster.context("receiver")
                             .Probe(1, ends.accepted.id())
                             .value_or(Envelope());
  EXPECT_TRUE(place.lost);
  EXPECT_EQ(place.length, 0);
  const Received lost = cluster.Receive(ends.accepted, 1);
  ASSERT_EQ(lost.result.status.code(), absl::StatusCode::kDataLoss)
      << "it took: " << lost.bytes;
  EXPECT_EQ(lost.result.outcome, Outcome::kFailed);
  EXPECT_EQ(lost.result.source, ends.accepted.id());
  EXPECT_TRUE(Holds(cluster.Receive(ends.accepted, 1), "after"));
}

TEST(Gaps, AListenersNewEndpointKnowsWhatItsOldOneLost) {
  Cluster cluster;
  cluster.Open("sender", Reconnecting());
  Ends ends = cluster.Connect("sender", "receiver");
  Result& large = cluster.Make<Result>();
  ASSERT_OK(ends.dialed.Send(1, cluster.Make<std::string>(Pattern(1, 20000)),
                             large.callback(),
                             {.timeout = absl::Milliseconds(10)}));
  ASSERT_OK(cluster.Send(ends.dialed, 1, "old").status);
  ASSERT_OK(ends.dialed.Send(1, cluster.Make<std::string>(Pattern(2, 20000)),
                             cluster.Make<Result>().callback()));
  ASSERT_TRUE(
      cluster.Until([&] { return ends.dialed.info().generation == 2; }));
  ASSERT_EQ(ends.accepted.info().state, EndpointState::kFailed);
  ASSERT_OK(cluster.Send(ends.dialed, 1, "new").status);

  Context& anyone = cluster.context("receiver");
  for (const char* next : {"old", "new"}) {
    EXPECT_EQ(cluster.Receive(anyone, 1).result.status.code(),
              absl::StatusCode::kDataLoss);
    EXPECT_TRUE(Holds(cluster.Receive(anyone, 1), next));
  }

  // Nothing was lost the other way, and the dialer knows that.
  Endpoint successor =
      anyone.Find(EndpointId{static_cast<uint64_t>(ends.accepted.id()) + 1});
  ASSERT_OK(cluster.Send(successor, 1, "reply").status);
  EXPECT_TRUE(Holds(cluster.Receive(ends.dialed, 1), "reply"));
}

// The dialer sees neither its probe's answer nor the signal, and dials again.
TEST(Gaps, ASignalToAConnectionThatNeverStartedIsNotSkippedInSilence) {
  Cluster cluster("completion host=dialer nth=1..2 -> drop");
  ContextOptions options;
  options.connections.handshake_timeout = absl::Milliseconds(100);
  Context& dialer = cluster.Open("dialer", options);
  Endpoint& first = cluster.Make<Endpoint>();
  cluster.Open("listener").Watch([&](Endpoint endpoint, const EndpointInfo&) {
    if (first.id() == EndpointId{}) first = std::move(endpoint);
  });
  Endpoint dialed = *dialer.Connect(Cluster::Address("listener"));
  ASSERT_TRUE(cluster.Until([&] { return first.id() != EndpointId{}; }));
  ASSERT_OK(
      cluster
          .Do([&](Callback&& done) { return first.Signal(1, std::move(done)); })
          .status);
  ASSERT_TRUE(cluster.Until([&] { return dialed.info().generation == 1; }));
  const Completion expected = cluster.Do([&](Callback&& done) {
    return dialed.ExpectSignal(1, std::move(done)).status();
  });
  EXPECT_EQ(expected.status.code(), absl::StatusCode::kDataLoss);
}

TEST(Gaps, AMessageThatNeverArrivedFailsOnlyAReceiveOfItsTag) {
  Cluster cluster(R"(
      cut: point name=cut -> pass
      at cut host=sender -> partition receiver
      at cut+700ms host=sender -> heal receiver)");
  cluster.Open("sender", Reconnecting());
  cluster.Open("receiver", Reconnecting());
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.Mark("cut");
  cluster.RunFor(absl::Milliseconds(1));
  ASSERT_EQ(cluster.Send(ends.dialed, 1, "lost").outcome, Outcome::kUnknown);
  ASSERT_TRUE(cluster.Reconnects(ends, 2));
  ASSERT_OK(cluster.Send(ends.dialed, 2, "other").status);
  ASSERT_OK(cluster.Send(ends.dialed, 1, "later").status);

  Context& anyone = cluster.context("receiver");
  EXPECT_TRUE(Holds(cluster.Receive(anyone, 2), "other"));
  EXPECT_EQ(cluster.Receive(anyone, 1).result.status.code(),
            absl::StatusCode::kDataLoss);
  EXPECT_TRUE(Holds(cluster.Receive(anyone, 1), "later"));
}

}  // namespace
}  // namespace faultline::promises
