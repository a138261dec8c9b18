// Promise 3: Flush covers everything injected.
#include <string>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

enum class Scope { kEndpoint, kContext };

void FlushToAPeerThatTakesOnlyRendezvous(Scope scope) {
  Cluster cluster;
  Context& sender = cluster.Open("sender");
  cluster.Open("receiver", {.data = {.receive_into_device_memory = true}});
  Ends ends = cluster.Connect("sender", "receiver");
  const std::string bytes = Pattern(1, 24);
  ASSERT_OK(ends.dialed.Send(1, bytes, nullptr));
  Result& flush = cluster.Make<Result>();
  ASSERT_OK(scope == Scope::kEndpoint ? ends.dialed.Flush(flush.callback())
                                      : sender.Flush(flush.callback()));

  cluster.RunFor(absl::Seconds(2));
  EXPECT_FALSE(flush.has_value()) << "the bytes are still at the sender";
  EXPECT_TRUE(Holds(cluster.Receive(ends.accepted, 1), bytes));
  ASSERT_TRUE(cluster.Until([&] { return flush.has_value(); }));
  EXPECT_OK(flush->status);
}

TEST(Flushing, AnEndpointWaitsForAnInjectedMessageThatGoesByRendezvous) {
  FlushToAPeerThatTakesOnlyRendezvous(Scope::kEndpoint);
}

TEST(Flushing, AContextWaitsForAnInjectedMessageThatGoesByRendezvous) {
  FlushToAPeerThatTakesOnlyRendezvous(Scope::kContext);
}

}  // namespace
}  // namespace faultline::promises
