// Promise 7: every accepted operation gets its result, and a call that comes
// too late says so.
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

// Starts operations and counts the results of each. Like a server's, a receive
// that ends starts the next.
class Ledger {
 public:
  void Send(Endpoint to) {
    ASSERT_OK(to.Send(1, large_, [this, i = results.size()](const Completion&) {
      ++results[i];
    }));
    results.push_back(0);
  }

  void KeepReceiving(Endpoint from) {
    const auto again = [this, from, i = results.size()](const Completion&) {
      ++results[i];
      if (results.size() < 1000) KeepReceiving(from);
    };
    if (from.Receive(1, {}, again).ok()) results.push_back(0);
  }

  std::vector<int> results;

 private:
  const std::string large_ = Pattern(1, 20000);
};

TEST(Closing, ReceivesThatCallbacksStartDuringCloseGetTheirResults) {
  Cluster cluster;
  Ledger& ledger = cluster.Make<Ledger>();
  for (int i = 0; i < 3; ++i) {
    const Endpoint server = cluster.Connect("client", "server").dialed;
    ledger.Send(server);
    ledger.KeepReceiving(server);
  }
  cluster.RunFor(absl::Milliseconds(1));
  ASSERT_EQ(ledger.results, std::vector<int>(6, 0));

  // With no time, objects may be left, but no result.
  cluster.context("client").Close(absl::ZeroDuration()).IgnoreError();
  EXPECT_EQ(ledger.results, std::vector<int>(ledger.results.size(), 1));
}

TEST(Closing, AnEndpointDropsUnreadMessagesThoughItsPeerClosedFirst) {
  Cluster cluster;
  Ends ends = cluster.Connect("client", "server");
  Context& server = cluster.context("server");
  ASSERT_OK(cluster.Send(ends.dialed, 1, "unread").status);
  ends.dialed.Close();
  ASSERT_TRUE(cluster.Until(
      [&] { return ends.accepted.info().state == EndpointState::kClosed; }));
  ASSERT_TRUE(server.Probe(1).has_value());

  ends.accepted.Close();
  EXPECT_FALSE(server.Probe(1).has_value());
  EXPECT_EQ(cluster.Receive(server, 1).result.status.code(),
            absl::StatusCode::kDeadlineExceeded);
}

TEST(Closing, PostRunsItsFunctionBeforeCloseAndReturnsFalseAfter) {
  Cluster cluster;
  Context& context = cluster.Open("host");
  bool& early = cluster.Make<bool>(false);
  bool& late = cluster.Make<bool>(false);
  EXPECT_TRUE(context.Post([&early] { early = true; }));
  ASSERT_OK(context.Close());
  EXPECT_TRUE(early);

  EXPECT_FALSE(context.Post([&late] { late = true; }));
  cluster.Leave("host");
  EXPECT_FALSE(late);
}

TEST(Closing, RevokeAndDeregisterAfterCloseCallBackBeforeTheyReturn) {
  Cluster cluster;
  Context& context = cluster.Open("host");
  Region& first = cluster.Expose("host", 64).region;
  Region& second = cluster.Expose("host", 64).region;
  ASSERT_OK(context.Close());

  Answer& deregistered = cluster.Make<Answer>();
  first.Deregister(deregistered.callback());
  EXPECT_TRUE(deregistered.ok());
  Answer& revoked = cluster.Make<Answer>();
  second.Revoke(revoked.callback());
  EXPECT_TRUE(revoked.has_value());
}

}  // namespace
}  // namespace faultline::promises
