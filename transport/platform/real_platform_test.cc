#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "transport/platform/backend.h"
#include "transport/platform/socket_address.h"
#include "transport/verbs/hardware.h"

namespace faultline {
namespace {

Platform& platform = RealPlatform();

bool Await(int fd, int16_t events,
           absl::Duration patience = absl::Seconds(30)) {
  pollfd entry{.fd = fd, .events = events};
  return platform.Wait({&entry, 1}, platform.Now() + patience, "a test") == 1;
}

TEST(RealPlatform, ListsTheAddressesOfItsNamespace) {
  const std::vector<std::string> addresses = platform.InterfaceAddresses();
  EXPECT_EQ(std::count(addresses.begin(), addresses.end(), "127.0.0.1"), 1);
}

TEST(RealPlatform, CarriesBytesOverLoopbackAndReportsTheEnd) {
  const int listener = platform.Listen("127.0.0.1:0").value();
  EXPECT_EQ(platform.Accept(listener).value(), -1);
  const int client =
      platform.Connect(platform.LocalAddress(listener).value()).value();
  ASSERT_TRUE(Await(listener, POLLIN));
  const int server = platform.Accept(listener).value();
  EXPECT_EQ(platform.PeerAddress(server).value(),
            platform.LocalAddress(client).value());

  std::array<char, 16> buffer{};
  EXPECT_EQ(platform.Read(server, absl::MakeSpan(buffer)).value(), 0U);
  ASSERT_TRUE(Await(client, POLLOUT));
  EXPECT_EQ(platform.Write(client, "hello").value(), 5U);
  ASSERT_TRUE(Await(server, POLLIN));
  EXPECT_EQ(platform.Read(server, absl::MakeSpan(buffer)).value(), 5U);
  EXPECT_STREQ(buffer.data(), "hello");

  platform.Close(client);
  ASSERT_TRUE(Await(server, POLLIN));
  EXPECT_TRUE(absl::IsOutOfRange(
      platform.Read(server, absl::MakeSpan(buffer)).status()));
  platform.Close(server);
  platform.Close(listener);
}

TEST(RealPlatform, AnAlarmSetByAnotherThreadWakesAPollerUntilItIsCleared) {
  const int poller = platform.CreatePoller().value();
  const int alarm = platform.CreateAlarm().value();
  ASSERT_TRUE(platform.Watch(poller, alarm, POLLIN).ok());
  EXPECT_FALSE(Await(poller, POLLIN, absl::ZeroDuration()));

  ASSERT_TRUE(platform
                  .StartThread("a name longer than Linux allows",
                               [alarm] {
                                 platform.SetAlarm(alarm, absl::InfinitePast());
                               })
                  .ok());
  ASSERT_TRUE(Await(poller, POLLIN));
  std::array<pollfd, 2> ready{};
  ASSERT_EQ(platform.Ready(poller, absl::MakeSpan(ready)), 1);
  EXPECT_EQ(ready[0].fd, alarm);

  platform.SetAlarm(alarm, absl::InfiniteFuture());
  EXPECT_EQ(platform.Ready(poller, absl::MakeSpan(ready)), 0);
  platform.Close(poller);
}

TEST(RealPlatform, AForkedChildHasAnotherGeneration) {
  const uint64_t parent = platform.ProcessGeneration();
  const pid_t child = fork();
  if (child == 0) _exit(platform.ProcessGeneration() == parent ? 1 : 0);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(platform.ProcessGeneration(), parent);
}

TEST(SocketAddress, RefusesWhatIsNotAHostAndAPort) {
  for (const char* bad :
       {"", "host", "host:", "host:65536", "host:-1", "::1:80"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(internal::SplitAddress(bad).status()))
        << bad;
  }
  EXPECT_EQ(platform.Resolve("[::1]:80").value(), "[::1]:80");
  // By that code the transport knows to resolve it.
  EXPECT_TRUE(
      absl::IsInvalidArgument(platform.Connect("localhost:80").status()));
  EXPECT_EQ(platform.Resolve("localhost:80").value(), "127.0.0.1:80");
}

TEST(Hardware, AMissingLibraryIsNamed) {
  const absl::Status status =
      internal::LoadLibibverbs("libibverbs-absent.so.1").status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_TRUE(absl::StrContains(status.message(), "libibverbs-absent.so.1"));
}

TEST(Hardware, ALibraryWithoutTheVerbsIsRefused) {
  const absl::Status status = internal::LoadLibibverbs("libm.so.6").status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_TRUE(absl::StrContains(status.message(), "@IBVERBS_1."));
}

TEST(Hardware, TheSystemLibraryHasEverySymbol) {
  EXPECT_EQ(HardwareBackend().status(), absl::OkStatus());
}

}  // namespace
}  // namespace faultline
