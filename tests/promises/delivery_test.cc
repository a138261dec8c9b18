// Promise 1: done means delivered.
#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"
#include "verbs_sim/device/device_memory.h"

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

TEST(Delivery, MessagesOutliveTheDeviceThatTookThem) {
  Cluster cluster(R"(
      die: point name=die -> pass
      at die host=receiver -> device_fatal
      completion host=receiver queue=recv after=die -> drop optional)");
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.SetPace("receiver", absl::Seconds(1));
  for (const size_t size : {0, 5, 8000}) {
    ASSERT_OK(cluster.Send(ends.dialed, 1, Pattern(size, size)).status);
  }
  cluster.Mark("die");
  cluster.RunFor(absl::Milliseconds(1));
  cluster.SetPace("receiver", absl::ZeroDuration());
  ASSERT_TRUE(cluster.Until(
      [&] { return ends.accepted.info().state == EndpointState::kFailed; }));
  for (const size_t size : {0, 5, 8000}) {
    EXPECT_TRUE(Holds(cluster.Receive(ends.accepted, 1), Pattern(size, size)));
  }
}

constexpr absl::string_view kQpCannotBeStopped = R"(
    modify_qp host=receiver to=ERR -> EINVAL
    destroy_qp host=receiver -> EBUSY)";

void ReceiveLargeMessageWithNoCompletion(absl::string_view further_rules,
                                         const ContextOptions& options = {}) {
  Cluster cluster(absl::StrCat(R"(
      large: point name=large -> pass
      completion host=receiver queue=recv after=large nth=2 -> drop)",
                               further_rules));
  cluster.Open("receiver", options);
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.RunFor(absl::Milliseconds(1));
  std::string& buffer = cluster.Make<std::string>(20000, '\0');
  Result& received = cluster.Make<Result>();
  ASSERT_OK(
      ends.accepted.Receive(1, absl::MakeSpan(buffer), received.callback())
          .status());
  cluster.Mark("large");
  ASSERT_OK(cluster.Send(ends.dialed, 1, Pattern(1, 20000)).status);
  ASSERT_TRUE(
      cluster.Until([&] { return received.has_value(); }, absl::Seconds(60)));
  EXPECT_OK(received->status);
  EXPECT_EQ(buffer, Pattern(1, 20000));
  EXPECT_FALSE(ends.accepted.info().status.ok());
}

TEST(Delivery, ALargeMessageOutlivesItsCompletion) {
  ReceiveLargeMessageWithNoCompletion("");
}

TEST(Delivery, ALargeMessageOutlivesItsCompletionOnAQpThatCannotBeStopped) {
  ReceiveLargeMessageWithNoCompletion(kQpCannotBeStopped);
}

// With one lane the payload is written through a key, and a FIN follows it.
TEST(Delivery, ALargeMessageOutlivesTheCompletionOfItsFinOnSuchAQp) {
  ReceiveLargeMessageWithNoCompletion(kQpCannotBeStopped,
                                      {.data = {.lanes = {{}}}});
}

TEST(Delivery, ASmallMessageReachesGpuMemoryWhereThereCanBeNoPad) {
  Cluster cluster("set max_sge=1");
  const auto& gpu = cluster.Make<std::unique_ptr<sim::DeviceMemory>>(
      sim::DeviceMemory::Allocate(4096).value());
  Context& receiver =
      cluster.Open("receiver", {.data = {.receive_into_device_memory = true}});
  Ends ends = cluster.Connect("sender", "receiver");
  const Region& region = cluster.Make<Region>(
      receiver.Register(gpu->address(), 4096, {.kind = MemoryKind::kDevice})
          .value());
  Result& received = cluster.Make<Result>();
  ASSERT_OK(receiver.Receive(1, region.All(), received.callback()).status());
  ASSERT_OK(cluster.Send(ends.dialed, 1, "small").status);
  ASSERT_TRUE(cluster.Until([&] { return received.has_value(); }));
  EXPECT_OK(received->status);
  EXPECT_EQ(std::string(gpu->contents().data(), 5), "small");
}

// The dialer never hears that its probe arrived, and cannot stop its QPs.
TEST(Delivery, AMessageThatLandsOnAnAbandonedQpCanStillBeReceived) {
  for (const absl::Duration later : {absl::Seconds(1), absl::Seconds(3)}) {
    Cluster cluster(R"(
        completion host=dialer queue=send nth=1 -> drop
        modify_qp host=dialer to=ERR -> EINVAL
        destroy_qp host=dialer -> EBUSY)");
    ContextOptions options;
    options.connections.handshake_timeout = absl::Milliseconds(100);
    options.connections.connect_timeout = absl::Seconds(2);
    Context& dialer = cluster.Open("dialer", options);
    Context& listener = cluster.Open("listener");
    Endpoint& accepted = cluster.Make<Endpoint>();
    listener.Watch([&](Endpoint endpoint, const EndpointInfo&) {
      if (accepted.id() == EndpointId{}) accepted = std::move(endpoint);
    });
    const Endpoint dialed = *dialer.Connect(Cluster::Address("listener"));
    cluster.RunFor(later);
    ASSERT_EQ(dialed.info().generation, 0);
    ASSERT_OK(cluster.Send(accepted, 1, "late").status);
    EXPECT_TRUE(Holds(cluster.Receive(dialer, 1), "late"));
  }
}

TEST(Delivery, AListenerThatGaveAHandshakeUpStillDeliversWhatCameAfterIt) {
  Cluster cluster(R"(
      bootstrap host=sender kind=request nth=3 -> cut
      completion host=receiver queue=recv -> drop)");
  ContextOptions options;
  options.connections.handshake_timeout = absl::Milliseconds(100);
  Context& receiver = cluster.Open("receiver", options);
  Endpoint dialed =
      *cluster.Open("sender").Connect(Cluster::Address("receiver"));
  ASSERT_OK(cluster.Send(dialed, 1, "early").status);
  ASSERT_EQ(receiver.counters()->connections_established.value(), 0);
  EXPECT_TRUE(Holds(cluster.Receive(receiver, 1), "early"));
}

// irdma raises that event when retries run out, and it can come first.
TEST(Blame, ACompletionsStatusOutranksQpFatal) {
  Cluster cluster(R"(
      set retry_fatal_event=on
      cut: point name=cut -> pass
      at cut host=sender -> partition receiver
      completion host=sender after=cut nth=1 -> delay 10ms)");
  Ends ends = cluster.Connect("sender", "receiver");
  cluster.Mark("cut");
  cluster.RunFor(absl::Milliseconds(1));
  EXPECT_TRUE(transport_tests::Says(cluster.Send(ends.dialed, 1, "a").status,
                                    absl::StatusCode::kUnavailable,
                                    "RETRY_EXC_ERR"));
  EXPECT_EQ(ends.dialed.info().fault_side, FaultSide::kPeer);
  EXPECT_GT(cluster.context("sender").counters()->async_events.value(), 0);
}

}  // namespace
}  // namespace faultline::promises
