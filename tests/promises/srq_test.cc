// Promise 6: an SRQ buffer never holds two messages.
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

// One message lacks the last of its eight packets until that is sent again,
// 67 ms later. Its buffer looks lost to the receiver long before.
TEST(SharedReceives, AMessageThatStallsHalfWayKeepsItsBufferToItself) {
  constexpr size_t kBytes = 8000;
  Cluster cluster(R"(
      send: point name=send -> pass
      packet host=stalled kind=request after=send nth=8 -> drop
      modify_qp host=receiver to=ERR nth=1 -> delay 1s optional)");
  ContextOptions options = {
      .data = {.lanes = {{.send_depth = 32, .receive_depth = 32}},
               .srq_depth = 8}};
  cluster.Open("stalled", options);
  cluster.Open("steady", options);
  options.data.stall_timeout = absl::Milliseconds(10);
  Context& receiver = cluster.Open("receiver", options);
  Ends stalled = cluster.Connect("stalled", "receiver");
  Ends steady = cluster.Connect("steady", "receiver");

  cluster.Mark("send");
  const absl::Duration start = cluster.world().now();
  const std::string& stalling = cluster.Make<std::string>(kBytes, 's');
  Result& stalled_send = cluster.Make<Result>();
  ASSERT_OK(stalled.dialed.Send(1, stalling, stalled_send.callback()));
  uint64_t sent = 0;
  const auto send_one = [&] {
    return steady.dialed.Send(2, Pattern(sent++, kBytes), nullptr);
  };
  while (cluster.world().now() < start + absl::Milliseconds(50)) {
    ASSERT_OK(send_one());
    cluster.RunFor(absl::Milliseconds(1));
  }
  // Every posted buffer holds an unread message when the packet comes.
  cluster.SetPace("receiver", absl::InfiniteDuration());
  for (int i = 0; i < options.data.srq_depth; ++i) ASSERT_OK(send_one());
  ASSERT_FALSE(stalled_send.has_value());
  cluster.RunFor(absl::Milliseconds(50));
  cluster.SetPace("receiver", absl::ZeroDuration());

  for (uint64_t i = 0; i < sent; ++i) {
    ASSERT_TRUE(Holds(cluster.Receive(receiver, 2), Pattern(i, kBytes)))
        << "message " << i;
  }
  ASSERT_TRUE(cluster.Until([&] { return stalled_send.has_value(); }));
  const Received late = cluster.Receive(receiver, 1);
  if (stalled_send->status.ok() || late.result.status.ok()) {
    EXPECT_TRUE(Holds(late, stalling));
  }
}

}  // namespace
}  // namespace faultline::promises
