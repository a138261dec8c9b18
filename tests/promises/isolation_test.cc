// Promise 8: peers are isolated, and no options deadlock.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"

namespace faultline::promises {
namespace {

// Too long to go inline, so each needs a send buffer.
constexpr size_t kCopiedBytes = 600;

// Injects until the peer has had no room for a while, and says how many went.
int InjectUntilRefused(Cluster& cluster, Endpoint& to, size_t size) {
  const std::string bytes = Pattern(1, size);
  absl::Status status;
  int count = -1;
  for (; status.ok() && count < 20000; ++count) {
    status = cluster.Retry([&] { return to.Send(1, bytes, nullptr); },
                           absl::Milliseconds(20));
  }
  EXPECT_TRUE(IsTryAgain(status)) << status;
  return count;
}

// Each message for the idle peer keeps its send buffer until it is received.
TEST(Isolation, APeerThatReceivesNothingLeavesSendBuffersForAnother) {
  Cluster cluster;
  cluster.Open("sender", {.data = {.max_send_buffers = 64}});
  cluster.Open("idle", {.data = {.receive_into_device_memory = true}});
  Ends idle = cluster.Connect("sender", "idle");
  Ends eager = cluster.Connect("sender", "eager");
  ASSERT_GT(InjectUntilRefused(cluster, idle.dialed, kCopiedBytes), 0);

  const std::string bytes = Pattern(2, kCopiedBytes);
  ASSERT_OK(cluster.Send(eager.dialed, 1, bytes).status);
  EXPECT_TRUE(Holds(cluster.Receive(eager.accepted, 1), bytes));
  EXPECT_EQ(idle.dialed.info().state, EndpointState::kReady);
}

// With so little inline room, the answer to an offer needs a send buffer too.
TEST(Isolation, PutsThatTakeEverySendBufferDoNotStallAReceive) {
  Cluster cluster("set max_inline_data=48");
  Context& busy = cluster.Open("busy", {.data = {.max_send_buffers = 64}});
  Ends ends = cluster.Connect("busy", "peer");
  const Exposed& memory = cluster.Expose("peer", kCopiedBytes);
  const RemoteKey key = memory.Key();
  const std::string& large = cluster.Make<std::string>(Pattern(1, 20000));
  ASSERT_OK(ends.accepted.Send(1, large, cluster.Make<Result>().callback()));
  ASSERT_TRUE(cluster.Until([&] { return busy.Probe(1).has_value(); }));
  cluster.RunFor(absl::Milliseconds(1));

  const std::string bytes = Pattern(2, kCopiedBytes);
  absl::Status status;
  for (int puts = 0; status.ok() && puts < 10000; ++puts) {
    status = ends.dialed.Put(bytes, key, 0, nullptr, {.more = true});
  }
  ASSERT_TRUE(IsTryAgain(status)) << status;
  ASSERT_TRUE(Holds(cluster.Receive(ends.dialed, 1), large));
  EXPECT_OK(cluster.Flush(ends.dialed).status);
  EXPECT_EQ(memory.bytes, bytes);
}

TEST(Isolation, APeerGetsNoMoreRoomForUnreadMessagesByReconnecting) {
  constexpr size_t kBytes = 8000;
  constexpr int kWindow = 16;
  Cluster cluster("completion opcode=FETCH_ADD -> status=RETRY_EXC_ERR");
  ContextOptions options = Reconnecting();
  options.data.lanes = {{.receive_depth = kWindow}};
  options.data.max_unexpected_bytes = 256 << 10;
  cluster.Open("sender", options);
  Context& receiver = cluster.Open("receiver", options);
  const RemoteKey key = cluster.Expose("receiver", 8).Key();
  Ends ends = cluster.Connect("sender", "receiver");

  size_t sent = 0;
  for (uint32_t generation = 2; generation <= 8; ++generation) {
    sent += InjectUntilRefused(cluster, ends.dialed, kBytes);
    ASSERT_OK(cluster.Flush(ends.dialed).status);
    const Completion breaking = cluster.Do([&](Callback&& done) {
      return ends.dialed.FetchAdd(key, 0, 1, std::move(done));
    });
    ASSERT_FALSE(breaking.status.ok());
    ASSERT_TRUE(cluster.Reconnects(ends, generation));
  }
  EXPECT_GE(sent * (kBytes + 128), options.data.max_unexpected_bytes);
  EXPECT_LE(sent * kBytes,
            options.data.max_unexpected_bytes + kWindow * size_t{8192});

  // The bound is kept by holding the sender back, and not by dropping.
  for (size_t i = 0; i < sent; ++i) {
    ASSERT_TRUE(Holds(cluster.Receive(receiver, 1, kBytes), Pattern(1, kBytes)))
        << "message " << i;
  }
  EXPECT_OK(cluster.Send(ends.dialed, 1, "there is room again").status);
}

// The CQ looks empty meanwhile, so its room must not go to new connections.
TEST(Isolation, FlushesThatComeAfterTheirQpsHaveGoneOverrunNoCq) {
  Cluster cluster(R"(
      set wcs_at_destroy=keep
      late: point name=late -> pass
      completion host=server after=late nth=1 -> delay 2s)");
  const ContextOptions options = {
      .data = {.lanes = {{.send_depth = 4, .receive_depth = 4}},
               .cq_entries = 1}};
  Context& client = cluster.Open("client", options);
  const Counter& events =
      cluster.Open("server", options).counters()->async_events;
  Ends first = cluster.Connect("client", "server");
  cluster.Mark("late");
  first.accepted.Close(absl::ZeroDuration());
  for (int i = 0; i < 6; ++i) {
    cluster.RunFor(absl::Milliseconds(100));
    cluster.Connect("client", "server").accepted.Close(absl::ZeroDuration());
  }
  cluster.RunFor(absl::Seconds(3));
  EXPECT_EQ(events.value(), 0);
  EXPECT_EQ(client.counters()->connections_established.value(), 7);
}

// The peer's keepalive probes keep arriving, which is no sign of progress.
TEST(Isolation, ADeviceThatKeepsRefusingReceivesFailsTheConnection) {
  Cluster cluster(R"(
      full: point name=full -> pass
      post_recv host=server after=full -> ENOMEM)");
  const ContextOptions options = {
      .connections = {.keepalive_interval = absl::Seconds(1)},
      .data = {.lanes = {{}}}};
  cluster.Open("client", options);
  cluster.Open("server", options);
  Ends ends = cluster.Connect("client", "server");
  cluster.Mark("full");
  for (int i = 0; i < 16; ++i)
    ASSERT_OK(cluster.Send(ends.dialed, 1, "a").status);
  ASSERT_TRUE(cluster.Until(
      [&] { return ends.accepted.info().state == EndpointState::kFailed; },
      absl::Seconds(13)));
  EXPECT_EQ(ends.accepted.info().fault_side, FaultSide::kLocal);
}

TEST(Isolation, BadClientsCannotFloodTheLog) {
  Cluster cluster;
  auto& lines = cluster.Make<std::vector<std::string>>();
  ContextOptions options;
  options.hooks.log = [&](LogLevel, absl::string_view line) {
    lines.emplace_back(line);
  };
  const Counter& rejected =
      cluster.Open("server", options).counters()->handshakes_rejected;
  Context& stranger =
      cluster.Open("stranger", {.connections = {.job_keys = {"wrong"}}});
  for (int i = 0; i < 200; ++i) {
    ASSERT_OK(stranger.Connect(Cluster::Address("server")).status());
  }
  cluster.RunFor(absl::Seconds(5));
  EXPECT_EQ(rejected.value(), 200);
  ASSERT_EQ(lines.size(), 11);
  EXPECT_TRUE(lines.back().starts_with("190 lines were left out; the last: "))
      << lines.back();
}

TEST(Isolation, APoisonedConnectionKeepsOnlyItsOwnQueues) {
  Cluster cluster("destroy_qp host=server qp=1 -> EBUSY");
  Context& server = cluster.Open("server");
  cluster.Open("one_lane", {.data = {.lanes = {{}}}});
  cluster.Connect("one_lane", "server");
  cluster.Connect("five_lanes", "server");
  const auto counters = server.counters();
  ASSERT_EQ(counters->live_completion_queues.value(), 3);
  EXPECT_FALSE(server.Close().ok());
  EXPECT_EQ(counters->poisoned_connections.value(), 1);
  EXPECT_EQ(counters->live_completion_queues.value(), 1);
}

}  // namespace
}  // namespace faultline::promises
