// The parts that need no NIC, on the real platform and its threads.
#include <poll.h>

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "transport/device/event_loop.h"
#include "transport/device/path.h"
#include "transport/device/retired_identities.h"
#include "transport/device/settings.h"
#include "transport/platform/platform.h"

namespace faultline::internal {
namespace {

class Caller final : public EventHandler {
 public:
  Caller(EventLoop& loop, WorkKind kind, std::function<void()> work)
      : EventHandler(loop) {
    RunBlocking(kind, std::move(work));
  }
  bool returned() const { return returned_; }

 private:
  void Step() override { returned_ = !blocked(); }
  bool returned_ = false;
};

// Sleeps on the loop's descriptor, so a lost wake-up makes it false.
bool RunUntil(EventLoop& loop, const std::function<bool()>& done) {
  Platform& platform = RealPlatform();
  while (!done()) {
    pollfd ready = {.fd = loop.fd(), .events = POLLIN, .revents = 0};
    if (platform.Wait({&ready, 1}, platform.Now() + absl::Seconds(30),
                      "the loop") == 0) {
      return false;
    }
    loop.Run();
  }
  return true;
}

TEST(EventLoop, EveryBlockingCallWakesItsCaller) {
  const auto loop = EventLoop::Create(RealPlatform(), 4).value();
  for (int round = 0; round < 300; ++round) {
    int written = 0;
    Caller first(*loop, WorkKind::kSetUp, [&] { written = 1; });
    Caller second(*loop, WorkKind::kTeardown, [] {});
    ASSERT_TRUE(
        RunUntil(*loop, [&] { return first.returned() && second.returned(); }));
    ASSERT_EQ(written, 1);
  }
}

TEST(EventLoop, StuckTeardownsUseBoundedThreadsAndDoNotStopSetUp) {
  const auto loop = EventLoop::Create(RealPlatform(), 2).value();
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<int> started = 0;
  std::vector<std::unique_ptr<Caller>> stuck;
  for (int i = 0; i < 5; ++i) {
    stuck.push_back(
        std::make_unique<Caller>(*loop, WorkKind::kTeardown, [&, released] {
          ++started;
          released.wait();
        }));
  }
  Caller set_up(*loop, WorkKind::kSetUp, [] {});
  EXPECT_TRUE(RunUntil(*loop, [&] { return set_up.returned(); }));
  EXPECT_LE(started, 2);

  release.set_value();
  for (const auto& caller : stuck) {
    EXPECT_TRUE(RunUntil(*loop, [&] { return caller->returned(); }));
  }
  EXPECT_EQ(started, 5);
}

TEST(RetiredIdentities, AWindowIsBarredUntilItsQpIsGoneAndItHasExpired) {
  const auto loop = EventLoop::Create(RealPlatform(), 1).value();
  Counter size;
  RetiredIdentities table(*loop, absl::ZeroDuration(), size);
  RetiredIdentities::Slot slot;
  // The window for sending wraps.
  table.Retire(slot, 17, PsnWindow::InFlight(kPsnMask - 500, 500, true),
               PsnWindow::InFlight(1 << 20, 1 << 20, false));
  loop->Run();

  for (const uint32_t psn : {kPsnMask - 501, kPsnMask, 0u, 500u}) {
    EXPECT_FALSE(table.Allows(17, Direction::kSend, psn)) << psn;
    EXPECT_TRUE(table.Allows(17, Direction::kReceive, psn)) << psn;
    EXPECT_TRUE(table.Allows(18, Direction::kSend, psn)) << psn;
  }
  EXPECT_TRUE(table.Allows(17, Direction::kSend, 1000));
  EXPECT_FALSE(table.Allows(17, Direction::kReceive, (1 << 20) + 4000));

  table.StartExpiry(slot);
  ASSERT_TRUE(RunUntil(*loop, [&] { return size.value() == 0; }));
  EXPECT_TRUE(table.Allows(17, Direction::kSend, 0));
}

TEST(Subnet, MatchesByPrefix) {
  const Gid address = Subnet::Parse("10.1.130.7/32")->prefix;
  EXPECT_EQ(FormatGid(address), "10.1.130.7");
  EXPECT_TRUE(Subnet::Parse("10.1.128.0/17")->Contains(address));
  EXPECT_FALSE(Subnet::Parse("10.1.0.0/17")->Contains(address));
  EXPECT_FALSE(Subnet::Parse("fd00::/8")->Contains(address));
  for (const char* text : {"10.1.0.0", "10.1.0.0/33", "::/129", "x/8", "/"}) {
    EXPECT_FALSE(Subnet::Parse(text).has_value()) << text;
  }
}

template <typename Options, typename Value>
void ExpectRefused(Value Options::* setting, Value value, const char* words) {
  Options options;
  EXPECT_EQ(CheckSettings(options), absl::OkStatus());
  options.*setting = value;
  const absl::Status status = CheckSettings(options);
  EXPECT_TRUE(absl::IsInvalidArgument(status) &&
              absl::StrContains(status.message(), words))
      << status;
}

TEST(Settings, AWrongOneIsRefusedByName) {
  using Network = NetworkOptions;
  ExpectRefused(&Network::dscp, 64, "dscp 64 is not from 0 to 63");
  ExpectRefused(&Network::service_level, 16, "service_level 16");
  ExpectRefused(&Network::mtu, 1500, "mtu 1500");
  ExpectRefused(&Network::ack_timeout, 32, "ack_timeout 32");
  ExpectRefused(&Network::retry_count, 8, "retry_count 8");
  ExpectRefused(&Network::rnr_retry_count, -1, "rnr_retry_count -1");
  ExpectRefused(&Network::rnr_timer, 32, "rnr_timer 32");
  ExpectRefused(&Network::gid_subnet, std::string("eth0"), "gid_subnet");
  ExpectRefused(&ConnectionOptions::blocking_threads, 0, "blocking_threads 0");
  ExpectRefused(&ConnectionOptions::drain_timeout, absl::InfiniteDuration(),
                "drain_timeout must be finite");
  ExpectRefused(&ConnectionOptions::job_keys, JobKeys{"", "b"}, "job_keys");
}

}  // namespace
}  // namespace faultline::internal
