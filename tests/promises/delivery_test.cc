// Promise 1: done means delivered.
#include <cstdint>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

// More than one poll takes, and less than a window.
constexpr uint64_t kBacklog = 60;

void SendNumbered(Cluster& cluster, Endpoint& to, uint64_t first,
                  uint64_t end) {
  for (uint64_t i = first; i < end; ++i) {
    ASSERT_OK(cluster.Send(to, 1, Pattern(i, 40)).status) << "message " << i;
  }
}

void ReceiveNumbered(Cluster& cluster, Context& context, uint64_t end) {
  for (uint64_t i = 0; i < end; ++i) {
    ASSERT_TRUE(Holds(cluster.Receive(context, 1), Pattern(i, 40)))
        << "message " << i;
  }
  EXPECT_FALSE(context.Probe(1).has_value());
}

// The receiver's answer to the goodbye finds nobody. That error is in one CQ
// while good messages still wait in another.
TEST(Delivery, ABusyReceiverGetsEveryMessageOfASenderThatHasLeft) {
  Cluster cluster;
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.SetPace("receiver", absl::InfiniteDuration());
  SendNumbered(cluster, ends.dialed, 0, kBacklog);
  cluster.Leave("sender");

  cluster.SetPace("receiver", absl::Seconds(1));
  ASSERT_TRUE(cluster.Until(
      [&] { return ends.accepted.info().state >= EndpointState::kClosed; },
      absl::Seconds(30)));
  cluster.SetPace("receiver", absl::ZeroDuration());
  ReceiveNumbered(cluster, cluster.context("receiver"), kBacklog);
}

TEST(Delivery, ABusyReceiverGetsEveryMessageFromBeforeAPortFlap) {
  Cluster cluster(R"(
      flap: point name=flap -> pass
      at flap host=sender -> port_down
      at flap+900ms host=sender -> port_up)");
  cluster.Open("sender", Reconnecting());
  Context& receiver = cluster.Open("receiver", Reconnecting());
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.SetPace("receiver", absl::InfiniteDuration());
  SendNumbered(cluster, ends.dialed, 0, kBacklog);

  cluster.Mark("flap");
  Result& signal = cluster.Make<Result>();
  ASSERT_OK(ends.accepted.Signal(1, signal.callback()));
  cluster.RunFor(absl::Seconds(1));
  cluster.SetPace("receiver", absl::ZeroDuration());
  ASSERT_TRUE(cluster.Reconnects(ends, 2));
  ASSERT_TRUE(signal.has_value() && !signal->status.ok());

  SendNumbered(cluster, ends.dialed, kBacklog, kBacklog + 10);
  ReceiveNumbered(cluster, receiver, kBacklog + 10);
}

}  // namespace
}  // namespace faultline::promises
