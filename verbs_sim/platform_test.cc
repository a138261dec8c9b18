#include <fcntl.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <set>
#include <string>

#include "gtest/gtest.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/os/bootstrap_faults.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

bool AwaitReady(Platform& platform, int fd, int16_t events) {
  pollfd entry = {.fd = fd, .events = events};
  return platform.Wait({&entry, 1}, platform.Now() + absl::Seconds(10),
                       "a test") == 1;
}

// What one Read gives, or else a word for how the stream ended.
std::string Receive(Platform& platform, int stream) {
  if (!AwaitReady(platform, stream, POLLIN)) return "silence";
  std::array<char, 64> buffer;
  const auto count = platform.Read(stream, absl::MakeSpan(buffer));
  if (count.ok()) return std::string(buffer.data(), *count);
  return absl::IsOutOfRange(count.status()) ? "end" : "reset";
}

class Bootstrap : public testing::Test, public BootstrapFaults {
 protected:
  Bootstrap() { SetBootstrapFaults(world_, this); }

  BootstrapFate Decide(const BootstrapStep& step) override {
    EXPECT_EQ(step.host,
              step.kind == BootstrapKind::kReply ? "server" : "client");
    return step.kind == kind_ ? std::exchange(fate_, {}) : BootstrapFate{};
  }

  void Inject(BootstrapKind kind, BootstrapFate fate) {
    kind_ = kind;
    fate_ = fate;
  }

  void Connect() {
    out_ = client_.Connect(client_.Resolve("server:7000").value()).value();
    AwaitReady(client_, out_, POLLOUT);
    in_ = server_.Accept(listener_).value();
  }

  World world_;
  Platform& server_ = world_.host("server").platform();
  Platform& client_ = world_.host("client").platform();
  int listener_ = server_.Listen(":7000").value();
  int out_ = -1;
  int in_ = -1;
  BootstrapKind kind_ = BootstrapKind::kConnect;
  BootstrapFate fate_;
};

TEST_F(Bootstrap, CarriesBytesBothWaysAndThenTheEnd) {
  Connect();
  EXPECT_EQ(client_.PeerAddress(out_).value(), "10.0.0.1:7000");
  EXPECT_EQ(server_.PeerAddress(in_).value(),
            client_.LocalAddress(out_).value());
  EXPECT_EQ(client_.Write(out_, "ping").value(), 4U);
  EXPECT_EQ(Receive(server_, in_), "ping");
  EXPECT_EQ(server_.Write(in_, "pong").value(), 4U);
  server_.Close(in_);
  EXPECT_EQ(Receive(client_, out_), "pong");
  EXPECT_EQ(Receive(client_, out_), "end");
}

TEST_F(Bootstrap, RefusesBadAddresses) {
  EXPECT_TRUE(absl::IsNotFound(client_.Resolve("nobody:1").status()));
  EXPECT_TRUE(absl::IsInvalidArgument(client_.Connect("server:7000").status()));
  EXPECT_TRUE(absl::IsUnavailable(client_.Connect("10.9.9.9:1").status()));
  EXPECT_FALSE(server_.Listen("server:7000").ok());
  EXPECT_FALSE(client_.Listen("server:7001").ok());
  server_.Close(listener_);
  EXPECT_EQ(Receive(client_, client_.Connect("10.0.0.1:7000").value()),
            "reset");
}

TEST_F(Bootstrap, AWriterWaitsForItsReader) {
  Connect();
  const std::string bytes(1 << 20, 'x');
  EXPECT_LT(client_.Write(out_, bytes).value(), bytes.size());
  EXPECT_EQ(client_.Write(out_, bytes).value(), 0U);
  EXPECT_FALSE(AwaitReady(client_, out_, POLLOUT));
  Receive(server_, in_);
  EXPECT_TRUE(AwaitReady(client_, out_, POLLOUT));
}

TEST_F(Bootstrap, ADelayHoldsBackWhatFollows) {
  Connect();
  Inject(BootstrapKind::kReply, {.delay = absl::Seconds(3)});
  ASSERT_TRUE(server_.Write(in_, "one").ok());
  ASSERT_TRUE(server_.Write(in_, "two").ok());
  EXPECT_EQ(Receive(client_, out_), "onetwo");
  EXPECT_GT(world_.now(), absl::Seconds(3));
}

TEST_F(Bootstrap, ACutLosesTheStepAndEndsBothSides) {
  Connect();
  ASSERT_TRUE(client_.Write(out_, "kept").ok());
  Inject(BootstrapKind::kRequest, {BootstrapFate::kCut});
  ASSERT_TRUE(client_.Write(out_, "lost").ok());
  EXPECT_EQ(Receive(server_, in_), "kept");
  EXPECT_EQ(Receive(server_, in_), "end");
  EXPECT_EQ(Receive(client_, out_), "end");
}

TEST_F(Bootstrap, ARefusedConnectNeverReachesTheListener) {
  Inject(BootstrapKind::kConnect, {BootstrapFate::kRefuse});
  Connect();
  EXPECT_EQ(in_, -1);
  EXPECT_EQ(Receive(client_, out_), "reset");
}

TEST_F(Bootstrap, ACrashedHostIsSilent) {
  Connect();
  world_.host("server").Crash();
  ASSERT_TRUE(client_.Write(out_, "ping").ok());
  EXPECT_EQ(Receive(client_, out_), "silence");
}

TEST(SimulatedPlatform, APollerIsReadyWhileAnAlarmIsAndStarvesNone) {
  World world;
  Platform& platform = world.host("a").platform();
  const int poller = platform.CreatePoller().value();
  std::set<int> alarms;
  for (int i = 0; i < 3; ++i) {
    const int alarm = platform.CreateAlarm().value();
    platform.SetAlarm(alarm, platform.Now() + absl::Seconds(1));
    ASSERT_TRUE(platform.Watch(poller, alarm, POLLIN).ok());
    alarms.insert(alarm);
  }
  EXPECT_FALSE(platform.Watch(poller, poller, POLLIN).ok());
  ASSERT_TRUE(AwaitReady(platform, poller, POLLIN));
  EXPECT_EQ(world.now(), absl::Seconds(1));

  std::set<int> seen;
  for (pollfd one; seen.size() < 3 && platform.Ready(poller, {&one, 1}) == 1;) {
    ASSERT_TRUE(seen.insert(one.fd).second);
  }
  EXPECT_EQ(seen, alarms);

  auto alarm = alarms.begin();
  platform.SetAlarm(*alarm++, absl::InfiniteFuture());
  platform.Close(*alarm++);
  ASSERT_TRUE(platform.Watch(poller, *alarm, 0).ok());
  EXPECT_FALSE(AwaitReady(platform, poller, POLLIN));
}

TEST(Descriptors, OneForVerbsIsTheKernelsToo) {
  World world;
  Descriptors& descriptors = DescriptorsOf(world);
  pollfd entry = {.fd = descriptors.OpenForVerbs("channel", "a/channel1"),
                  .events = POLLIN};
  world.At(absl::Seconds(1), [&] { descriptors.SetReadable(entry.fd, true); });
  EXPECT_EQ(descriptors.AwaitReadable(entry.fd), 0);
  EXPECT_EQ(poll(&entry, 1, 0), 1);
  descriptors.SetReadable(entry.fd, false);
  EXPECT_EQ(poll(&entry, 1, 0), 0);
  ASSERT_EQ(fcntl(entry.fd, F_SETFL, O_NONBLOCK), 0);
  EXPECT_EQ(descriptors.AwaitReadable(entry.fd), EAGAIN);
}

}  // namespace
}  // namespace faultline::sim
