// The code that the manual shows, run on the simulator. `tools/dev docs` checks
// that the pages quote it truly.
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "faultline/faults/faults.h"
#include "faultline/transport/group.h"
#include "faultline/transport/transport.h"
#include "faultline/transport/verbs/recorder/flight_recorder.h"
#include "faultline/verbs_sim/world.h"
#include "gtest/gtest.h"

namespace {

namespace faults = faultline::faults;
namespace sim = faultline::sim;

absl::Status Call(const faultline::Backend& backend) {
  auto context = faultline::Context::Open(backend);
  if (!context.ok()) return context.status();
  auto server = (*context)->ConnectAndWait("server:7471");
  if (!server.ok()) return server.status();

  const std::string request = "hello";
  absl::Status status = server->SendAndWait(/*tag=*/1, request).status;
  status.Update((*context)->Close());
  return status;
}

void Serve(const faultline::Backend& backend) {
  faultline::ContextOptions options;
  options.data.lanes = {{.send_depth = 16, .receive_depth = 8}};
  options.data.srq_depth = 1024;
  const auto context = faultline::Context::Open(backend, options).value();
  ASSERT_TRUE(context->Listen("server:7471").ok());
  std::string request(5, '\0');
  EXPECT_TRUE(context->ReceiveAndWait(1, absl::MakeSpan(request)).status.ok());
  EXPECT_EQ(request, "hello");
}

TEST(Manual, AFirstProgramInAWorld) {
  sim::World world;
  world.Run("server", [](sim::Host& host) { Serve(host.backend()); });
  world.Run("client",
            [](sim::Host& host) { EXPECT_TRUE(Call(host.backend()).ok()); });
  for (const sim::Finding& finding : world.Finish())
    ADD_FAILURE() << finding.ToString();
}

// Each rank offers a counter, and adds one to that of rank 0.
void CountRanks(sim::Host& host, uint64_t& sum_of_tickets) {
  const auto context = faultline::Context::Open(host.backend()).value();
  const auto counter = std::make_shared<uint64_t>(0);
  absl::StatusOr<faultline::Region> region =
      context->Register(counter.get(), sizeof *counter,
                        {.remote_atomic = true, .owner = counter});
  const std::string key = region.value().Key().value().Serialize();

  setenv("PMI_RANK", absl::StrCat(host.id()).c_str(), 1);
  setenv("PMI_SIZE", "3", 1);
  faultline::GroupOptions options = {.root_address = "node0:7471"};
  absl::Status read = faultline::ReadRankFromEnvironment(options);
  faultline::Group group = faultline::Group::Join(*context, options).value();
  std::vector<std::string> keys = group.AllGather(key).value();
  EXPECT_EQ(read, absl::OkStatus());

  if (group.rank() != 0) {
    faultline::Endpoint owner = group.endpoint(0);
    const std::string& received = keys[0];
    faultline::RemoteKey remote = faultline::RemoteKey::Parse(received).value();
    faultline::Completion ticket =
        context->Await([&](faultline::Callback&& done) {
          return owner.FetchAdd(remote, /*offset=*/0, 1, std::move(done));
        });
    sum_of_tickets += ticket.value;
  }
  EXPECT_EQ(group.Barrier(), absl::OkStatus());
  EXPECT_EQ(*counter, group.rank() == 0 ? 2U : 0U);
}

TEST(Manual, AGroupSharesACounter) {
  sim::World world;
  uint64_t sum_of_tickets = 0;
  for (const char* name : {"node0", "node1", "node2"}) {
    world.Run(name, [&](sim::Host& host) { CountRanks(host, sum_of_tickets); });
  }
  EXPECT_TRUE(world.Finish().empty());
  EXPECT_EQ(sum_of_tickets, 1U);
}

TEST(Manual, ATargetLearnsThatAWriterIsShutOut) {
  sim::World world;
  bool may_reuse = false;
  world.Run("server", [&](sim::Host& host) {
    const auto context = faultline::Context::Open(host.backend()).value();
    const auto shut_out = [&](faultline::Endpoint writer) {
      writer.Close(absl::ZeroDuration(), [&](const absl::Status& status) {
        if (status.ok()) may_reuse = true;
      });
    };
    ASSERT_TRUE(context->Listen("server:7471", shut_out).ok());
    EXPECT_TRUE(
        context->RunUntil([&] { return may_reuse; }, absl::Seconds(1)).ok());
    EXPECT_EQ(context->counters()->live_endpoints.value(), 0);
  });
  world.Run("client", [](sim::Host& host) {
    const auto context = faultline::Context::Open(host.backend()).value();
    context->ConnectAndWait("server:7471").IgnoreError();
  });
  EXPECT_TRUE(world.Finish().empty());
}

TEST(Manual, TheFlightRecorderSeesAContext) {
  sim::World world;
  const faultline::Backend backend = world.host("server").backend();
  const std::string path = testing::TempDir() + "/store.trace";
  auto recorder = faultline::FlightRecorder::Create(
                      backend, {.path = path, .write_on_fatal_signal = true})
                      .value();
  faultline::ContextOptions options;
  options.hooks.on_poisoned = recorder.PoisonHook();
  auto context = faultline::Context::Open(recorder.backend(), options).value();
  EXPECT_NE(recorder.Snapshot("a test").find("alloc_pd"), std::string::npos);
}

absl::Status CallUnderFaults(const faultline::Backend& backend,
                             const std::string& plan_file) {
  absl::StatusOr<faults::Plan> plan = faults::LoadPlan(plan_file);
  if (!plan.ok()) return plan.status();
  auto injector = faults::FaultInjector::Create(backend, *plan);
  if (!injector.ok()) return injector.status();

  absl::Status status = Call(injector->backend());
  for (const std::string& message : injector->UnfiredRules())
    status.Update(absl::FailedPreconditionError(message));
  return status;
}

TEST(Manual, AStagingBuildHearsOfARuleThatNeverFired) {
  const std::string path = testing::TempDir() + "/staging.plan";
  std::ofstream(path) << "destroy_qp nth=1 -> EBUSY\ncreate_ah -> ENOMEM\n";
  sim::World world;
  world.Run("server", [](sim::Host& host) { Serve(host.backend()); });
  const absl::Status status =
      CallUnderFaults(world.host("client").backend(), path);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "'create_ah -> ENOMEM' (line 2)",
                      status.ToString());
  EXPECT_TRUE(world.Finish().empty());
}

}  // namespace
