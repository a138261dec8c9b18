// The transport under the causes of each field case. RunService checks what
// must hold for all of them; each test adds what its report asks for.
#include <cstddef>
#include <memory>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "tests/field/reported.h"
#include "tests/field/service.h"

namespace faultline::field {
namespace {

const ContextOptions kSrq = {.data = {.srq_depth = 64}};
const ServiceOptions kWithSrq = {.context = kSrq};
// The transport drains a QP before it destroys it, so a completion outlives its
// QP only if it is later than that. This one is of the put that the client
// drops its first connection on.
constexpr char kLatePut[] =
    "completion host=client queue=send opcode=RDMA_WRITE nth=2 -> delay 200ms";
// One packet a message, so that no later packet reveals the gap.
const ServiceOptions kImpatient = {.object_bytes = 512,
                                   .operation_timeout = absl::Milliseconds(10)};

ServiceRecord Survive(const ServiceOptions& options = {}) {
  return RunService(PlanOfThisTest(), options);
}

// The service's users saw nothing.
ServiceRecord RideOut(const ServiceOptions& options = {}) {
  ServiceRecord record = Survive(options);
  for (const Completion& failure : record.failed_operations)
    ADD_FAILURE() << failure.status;
  for (const EndpointInfo& failure : record.failed_endpoints)
    ADD_FAILURE() << failure.status;
  return record;
}

// One operation failed, for this reason.
Completion OnlyFailure(const ServiceRecord& record, absl::string_view cause) {
  EXPECT_EQ(record.failed_operations.size(), 1);
  if (record.failed_operations.empty()) return {};
  const Completion& failure = record.failed_operations.front();
  EXPECT_TRUE(absl::StrContains(failure.status.ToString(), cause))
      << failure.status;
  return failure;
}

TEST(Transport, F01UnwindsAFailedConnectAndTriesAgain) { RideOut(kWithSrq); }

TEST(Transport, F02KeepsTheHandleUntilADestroySucceeds) {
  EXPECT_EQ(RideOut().client->destroy_failures.value(), 1);
}

TEST(Transport, F03KeepsTheRegistrationThatOneNicRefusedToEnd) {
  EXPECT_EQ(RideOut().server->destroy_failures.value(), 1);
}

TEST(Transport, F04CountsEventsForEachCq) {
  ServiceOptions options = {.hazard = Hazard::kEventsOfTwoCqs};
  int cq = 0;
  for (LaneOptions& lane : options.context.data.lanes) lane.cq = cq++;
  RideOut(options);
}

TEST(Transport, F05AcknowledgesTheFlushThatADestroyRaises) {
  RideOut({.hazard = Hazard::kCompletionOfDestroyedQp,
           .more_rules = "modify_qp host=client to=ERR -> ignore",
           .between_connections = absl::Seconds(1)});
}

TEST(Transport, F06AcknowledgesAnEventBeforeItActs) {
  const ServiceRecord record = Survive(kWithSrq);
  OnlyFailure(record, "RETRY_EXC_ERR");
  EXPECT_GT(record.client->async_events.value(), 0);
}

TEST(Transport, F07FailsItsWorkAndOpensTheDeviceAgain) {
  const ServiceRecord record = Survive();
  EXPECT_EQ(record.failed_operations.size(), 1);
  EXPECT_EQ(record.failed_endpoints.at(0).fault_side, FaultSide::kLocal);
  EXPECT_GT(record.client->objects_lost_with_device.value(), 0);
}

TEST(Transport, F08DoesNotWaitForLastWqeReached) {
  RideOut({.hazard = Hazard::kSrqQpDestroyedWithoutLastWqe, .context = kSrq});
}

TEST(Transport, F09DestroysAQpThatNeverFlushes) { RideOut(); }
TEST(Transport, F10ReliesOnNoMarker) {
  RideOut({.hazard = Hazard::kQpDestroyedInError});
}

TEST(Transport, F11FinishesEachRequestToADeadPeer) {
  EXPECT_EQ(OnlyFailure(Survive(), "RETRY_EXC_ERR").outcome, Outcome::kUnknown);
}

TEST(Transport, F12NeverDestroysAQpUnderAPost) { RideOut(); }

TEST(Transport, F13IgnoresCompletionsOfAQpThatHasGone) {
  RideOut({.hazard = Hazard::kCompletionOfDestroyedQp,
           .more_rules = kLatePut,
           .context = kSrq,
           .between_connections = absl::Seconds(1)});
}

TEST(Transport, F14StopsTheQpBeforeItReturnsATimedOutBuffer) {
  OnlyFailure(Survive(kImpatient), "DEADLINE_EXCEEDED");
}

TEST(Transport, F15TakesNoOldCompletionForANewOne) {
  const ServiceRecord record =
      RideOut({.hazard = Hazard::kOldCompletionWithNewQpsNumber,
               .more_rules = kLatePut,
               .between_connections = absl::Milliseconds(100)});
  EXPECT_GT(record.client->stray_completions.value(), 0);
}

TEST(Transport, F16TakesNoOldPacketForANewOne) {
  ServiceOptions options = kImpatient;
  options.hazard = Hazard::kQpNumberConnectedAgain;
  ServiceRecord record = Survive(options);
  OnlyFailure(record, "DEADLINE_EXCEEDED");
  // The plan holds the packet back for longer than that took.
  EXPECT_LT(
      record.hazards[options.hazard] - record.hazards[Hazard::kInjectedFault],
      absl::Milliseconds(40));
}

TEST(Transport, F17AbandonsAHandshakeWithItsQps) {
  EXPECT_GT(RideOut().client->connect_retries.value(), 0);
}

TEST(Transport, F18SaysThatTheOutcomeIsUnknown) {
  EXPECT_EQ(Survive().failed_operations.at(0).outcome, Outcome::kUnknown);
}

TEST(Transport, F19ReportsTheCauseAndNotTheFlushes) {
  const ServiceRecord record = Survive();
  const absl::Status& cause = record.failed_endpoints.at(0).status;
  EXPECT_TRUE(absl::StrContains(cause.message(), "RETRY_EXC_ERR")) << cause;
}

TEST(Transport, F20FindsTheOperationByItsId) {
  OnlyFailure(Survive(), "REM_OP_ERR");
}

TEST(Transport, F21NoticesASilentPeerByKeepalive) {
  const ServiceRecord record = Survive({.idle = absl::Seconds(20)});
  EXPECT_TRUE(record.failed_operations.empty());
  EXPECT_EQ(record.failed_endpoints.at(0).fault_side, FaultSide::kPeer);
}

TEST(Transport, F22UsesTheSmallerMtu) {
  EXPECT_EQ(RideOut({.hazard = Hazard::kUnequalMtus}).last_ready.mtu, 1024);
}
TEST(Transport, F23PostsReceivesFirst) {
  EXPECT_EQ(RideOut().fabric.rnr_naks, 0);
}

TEST(Transport, F24AdmitsQpsAgainstTheirWorstFlush) {
  RideOut(
      {.hazard = Hazard::kCqOutgrown, .context = {.data = {.cq_entries = 16}}});
}

TEST(Transport, F25TriesRtrAgain) {
  EXPECT_GE(RideOut().first_ready_at, absl::Seconds(1));
}

TEST(Transport, F26ClampsTheReadDepthToBothDevices) {
  EXPECT_EQ(RideOut({.hazard = Hazard::kReadDepthOfWeakerPeer}).fabric.refusals,
            0);
}

TEST(Transport, F27LooksTheGidUpAgain) {
  EXPECT_EQ(Survive().failed_endpoints.at(0).fault_side, FaultSide::kLocal);
}

TEST(Transport, F28RebuildsItsQpsUntilThePathWorks) {
  EXPECT_GT(Survive().client->connections_established.value(), kServiceRounds);
}

TEST(Transport, F29PollsAgainAfterItArms) { RideOut(); }

TEST(Transport, F30CountsSlotsApartFromCredits) {
  EXPECT_EQ(RideOut({.hazard = Hazard::kFullSendQueue}).fabric.refusals, 0);
}

TEST(Transport, F31RegistersOnlyOnTheNicThatIsUsed) {
  constexpr size_t kBytes = size_t{40} << 20;
  const auto memory = std::make_unique_for_overwrite<char[]>(kBytes);
  RideOut({.hazard = Hazard::kOverLockedMemoryLimit,
           .prepare = [&](Context& context) {
             // It would not fit on both NICs, and does not fit twice.
             const absl::StatusOr<Region> first =
                 context.Register(memory.get(), kBytes);
             EXPECT_EQ(first.status(), absl::OkStatus());
             const absl::Status refusal =
                 context.Register(memory.get(), kBytes).status();
             EXPECT_TRUE(absl::StrContains(refusal.message(), "ENOMEM"))
                 << refusal;
           }});
}

}  // namespace
}  // namespace faultline::field
