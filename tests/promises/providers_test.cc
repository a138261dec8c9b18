// The transport on devices with the habits of particular providers. Each plan
// names its habit, whatever the default profile does.
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"
#include "verbs_sim/device/device_memory.h"

namespace faultline::promises {
namespace {

// Intel's irdma uses sg_list[0] even if num_sge is 0. Gets into `local` have
// left an entry in every request that the client will use again.
class Irdma : public testing::Test {
 protected:
  static constexpr size_t kBytes = 64;

  void SetUp() override {
    int& gets = cluster.Make<int>(0);
    for (int i = 0; i < 16; ++i) {
      ASSERT_OK(server.Get(local.region.Slice(0, 16), key, 0,
                           [&gets](const Completion& result) {
                             EXPECT_OK(result.status);
                             ++gets;
                           }));
    }
    ASSERT_TRUE(cluster.Until([&] { return gets == 16; }));
    Pattern(1, kBytes).copy(local.bytes.data(), kBytes);
  }

  void InjectPut() { ASSERT_OK(server.Put(Pattern(2, 8), key, 0, nullptr)); }
  static std::string AfterPut() {
    return Pattern(0, kBytes).replace(0, 8, Pattern(2, 8));
  }

  void ExpectNothingMoved() {
    EXPECT_EQ(remote.bytes, Pattern(0, kBytes));
    EXPECT_EQ(local.bytes, Pattern(1, kBytes));
  }

  Cluster cluster{"set first_sge_always=on"};
  Endpoint server = cluster.Connect("client", "server").dialed;
  Exposed& local = cluster.Expose("client", kBytes);
  Exposed& remote = cluster.Expose("server", kBytes);
  const RemoteKey key = remote.Key();
};

TEST_F(Irdma, AFlushAfterAnInjectedPutSucceeds) {
  InjectPut();
  EXPECT_OK(cluster.Flush(server).status);
  EXPECT_EQ(remote.bytes, AfterPut());
}

TEST_F(Irdma, ACloseAfterAnInjectedPutIsGraceful) {
  InjectPut();
  server.Close();
  EXPECT_TRUE(cluster.Until(
      [&] { return server.info().state == EndpointState::kClosed; }));
  EXPECT_OK(server.info().status);
  EXPECT_EQ(remote.bytes, AfterPut());
}

TEST_F(Irdma, APutOfNoBytesWritesNone) {
  const Completion put = cluster.Do([&](Callback&& done) {
    return server.Put(local.region.Slice(40, 0), key, 24, std::move(done));
  });
  EXPECT_OK(put.status);
  ExpectNothingMoved();
}

TEST_F(Irdma, AGetOfNoBytesWritesNone) {
  const Completion get = cluster.Do([&](Callback&& done) {
    return server.Get(local.region.Slice(40, 0), key, 24, std::move(done));
  });
  EXPECT_OK(get.status);
  ExpectNothingMoved();
}

// The CPU would store a short send during the poll. The longest message is
// split, and its last part is short too.
TEST(ConnectX, AShortMessageReachesGpuMemoryWithoutTheCpu) {
  constexpr size_t kLongest = 4096 + 8;
  Cluster cluster("set scatter_to_cqe=on max_msg_sz=4KiB");
  const auto& gpu = cluster.Make<std::unique_ptr<sim::DeviceMemory>>(
      sim::DeviceMemory::Allocate(kLongest).value());
  Context& server =
      cluster.Open("server", {.data = {.receive_into_device_memory = true}});
  const Region region =
      server.Register(gpu->address(), kLongest, {.kind = MemoryKind::kDevice})
          .value();
  Ends ends = cluster.Connect("client", "server");

  for (const size_t size : {size_t{1}, size_t{32}, size_t{33}, kLongest}) {
    Result& received = cluster.Make<Result>();
    ASSERT_OK(
        server.Receive(1, region.Slice(0, size), received.callback()).status());
    ASSERT_OK(cluster.Send(ends.dialed, 1, Pattern(size, size)).status);
    ASSERT_TRUE(cluster.Until([&] { return received.has_value(); }));
    EXPECT_OK(received->status);
    EXPECT_EQ(std::string(gpu->contents().data(), size), Pattern(size, size));
  }
}

void ExpectMessagesToArrive(Cluster& cluster, Ends& ends) {
  for (const size_t size : {8, 30000}) {
    const std::string& bytes = cluster.Make<std::string>(Pattern(size, size));
    ASSERT_OK(ends.dialed.Send(1, bytes, cluster.Make<Result>().callback()));
    EXPECT_TRUE(Holds(cluster.Receive(ends.accepted, 1), bytes));
  }
}

// Any LID is accepted, so only traffic shows that a path leads nowhere.
TEST(InfiniBand, AConnectPassesOverDevicesThatCannotReachEachOther) {
  Cluster cluster(R"(
      set link_layer=infiniband devices=2
      set host=client dev=sim0 fabric=1
      set host=server dev=sim0 fabric=2)");
  Ends ends = cluster.Connect("client", "server");
  EXPECT_EQ(ends.dialed.info().device, "sim1");
  EXPECT_EQ(ends.accepted.info().device, "sim1");
  ExpectMessagesToArrive(cluster, ends);
}

TEST(Mana, APortThatReportsNoLargestMessageCarriesMessages) {
  Cluster cluster("set report_max_msg_sz=off");
  Ends ends = cluster.Connect("client", "server");
  ExpectMessagesToArrive(cluster, ends);
}

TEST(Efa, ADeviceWithNoRcIsRefusedWithinASecond) {
  Cluster cluster("set host=client rc_qps=off");
  cluster.Open("server");
  const absl::StatusOr<std::unique_ptr<Context>> client =
      Context::Open(cluster.world().host("client").backend());
  absl::Status status = client.status();
  if (client.ok()) {
    const Endpoint server =
        (*client)->Connect(Cluster::Address("server")).value();
    cluster.Until(
        [&] {
          (*client)->Progress();
          return server.info().state == EndpointState::kFailed;
        },
        absl::Seconds(1));
    ASSERT_EQ(server.info().state, EndpointState::kFailed);
    status = server.info().status;
  }
  EXPECT_TRUE(absl::StrContains(status.message(), "EOPNOTSUPP")) << status;
}

}  // namespace
}  // namespace faultline::promises
