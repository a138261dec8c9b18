// The scenarios of the fault matrices, with no faults, on this machine's RDMA
// device. The two parties are threads.
#include <thread>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"
#include "transport/transport.h"

namespace faultline::scenarios {
namespace {

void RunOnHardware(const Setup& setup) {
  static int port = 17400;
  const absl::StatusOr<Backend> backend = HardwareBackend();
  ASSERT_EQ(backend.status(), absl::OkStatus());
  for (const Scenario* scenario : AllScenarios()) {
    const std::string address = absl::StrCat("127.0.0.1:", ++port);
    Party server(*backend, OptionsFor(*scenario, setup.server));
    Party client(*backend, OptionsFor(*scenario, setup.client));
    const auto finish = [scenario](void (*role)(Party&), Party& party) {
      SCOPED_TRACE(scenario->name);
      Play(role, party);
      EXPECT_EQ(party.status(), absl::OkStatus());
      EXPECT_EQ(party.Close(), absl::OkStatus());
    };
    std::thread serving([&] {
      server.Accept(address);
      finish(scenario->server, server);
    });
    client.Connect(address);
    finish(scenario->client, client);
    serving.join();
  }
}

TEST(DataPath, FiveLanes) { RunOnHardware(FiveLanes()); }
TEST(DataPath, OneLaneWithSrq) { RunOnHardware(OneLaneWithSrq()); }
TEST(DataPath, UnlikeTables) { RunOnHardware(UnlikeTables()); }

}  // namespace
}  // namespace faultline::scenarios
