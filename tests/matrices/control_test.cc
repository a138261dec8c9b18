// The control plane under particular faults, where more is known of the right
// outcome than a matrix can demand.

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "faults/plan/parse.h"
#include "gtest/gtest.h"
#include "tests/matrices/node.h"
#include "transport/devices.h"
#include "transport/handshake/conversation.h"
#include "transport/transport.h"
#include "transport/verbs/verb_status.h"
#include "verbs_sim/device/fabric.h"
#include "verbs_sim/world.h"

namespace faultline::matrices {
namespace {

using sim::ObjectKind;

testing::AssertionResult Says(const absl::Status& status,
                              absl::string_view words) {
  if (absl::StrContains(status.message(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status << " lacks: " << words;
}

// Notes the attributes of every move to RTR and RTS.
class MoveSpy final : public ForwardingVerbs {
 public:
  struct Move {
    uint32_t qp_number;
    ibv_qp_attr attr;
  };

  MoveSpy(Verbs& below, std::vector<Move>& moves)
      : ForwardingVerbs(below), moves_(moves) {}

  int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask) override {
    if (attr->qp_state == IBV_QPS_RTR || attr->qp_state == IBV_QPS_RTS) {
      moves_.push_back({qp->qp_num, *attr});
    }
    return below().ModifyQp(qp, attr, mask);
  }

 private:
  std::vector<Move>& moves_;
};

class ControlPlane : public testing::Test {
 protected:
  void MakeWorld(absl::string_view plan) {
    run_ = faults::AppliedPlan::Create(
               faults::ParsePlan(plan).value(),
               {.time_limit = absl::Hours(2), .real_descriptors = false})
               .value();
  }

  // With open contexts on "client" and "server".
  void Begin(absl::string_view plan = "") {
    MakeWorld(plan);
    world().AddLayer([this](sim::Host& host, Verbs& below) {
      return std::make_unique<MoveSpy>(
          below, host.name() == "client" ? client_moves_ : server_moves_);
    });
    client_ = &AddNode("client", options_);
    server_ = &AddNode("server", server_options_.value_or(options_));
  }

  Node& AddNode(const std::string& host, const ContextOptions& options) {
    nodes_.push_back(std::make_unique<Node>(world(), host, options));
    EXPECT_EQ(nodes_.back()->Open(), absl::OkStatus());
    return *nodes_.back();
  }

  Endpoint Connect() {
    const absl::StatusOr<Endpoint> endpoint = client_->Dial(*server_);
    EXPECT_EQ(endpoint.status(), absl::OkStatus());
    EXPECT_EQ(client_->Echo(endpoint.value_or(Endpoint())), absl::OkStatus());
    return endpoint.value_or(Endpoint());
  }

  bool Reaches(const Endpoint& endpoint, uint32_t generation) {
    return Eventually(world(), [&] {
      return endpoint.info().state == EndpointState::kReady &&
             endpoint.info().generation >= generation;
    });
  }

  void BreakByPartition(const Endpoint& endpoint) {
    fabric().Partition(client_->host().id(), server_->host().id());
    EXPECT_NE(client_->Echo(endpoint), absl::OkStatus());
    fabric().Heal(client_->host().id(), server_->host().id());
  }

  absl::Status OpenWith(absl::string_view plan, const NetworkOptions& network) {
    MakeWorld(plan);
    world().RunFor(absl::Milliseconds(1));
    ContextOptions options;
    options.network = network;
    return Context::Open(world().host("client").backend(), options).status();
  }

  std::pair<std::vector<PeerResult>, absl::Status> ConnectMany(
      Node& node, const std::vector<std::string>& addresses) {
    std::optional<std::pair<std::vector<PeerResult>, absl::Status>> outcome;
    node.Do([&](Context& context) {
      context.ConnectMany(addresses, {}, [&](auto results, auto summary) {
        outcome.emplace(std::move(results), std::move(summary));
      });
      context.RunUntil([&] { return outcome.has_value(); }).IgnoreError();
    });
    return *outcome;
  }

  // A bare stream from the client's host to the server's listener.
  int OpenStream(absl::string_view first_bytes) {
    Platform& platform = client_->host().platform();
    const int stream =
        platform.Connect(platform.Resolve(server_->address()).value()).value();
    world().RunFor(absl::Milliseconds(1));
    if (!first_bytes.empty()) platform.Write(stream, first_bytes).IgnoreError();
    world().RunFor(absl::Milliseconds(1));
    return stream;
  }

  internal::Message AnswerTo(const internal::Hello& hello) {
    internal::Conversation conversation({});
    const int stream = OpenStream(conversation.Frame(hello));
    std::string bytes(4096, '\0');
    Platform& platform = client_->host().platform();
    bytes.resize(platform.Read(stream, absl::MakeSpan(bytes)).value());
    platform.Close(stream);
    EXPECT_EQ(conversation.Feed(bytes), absl::OkStatus());
    return conversation.Next().value().value();
  }

  void TearDown() override {
    run_->StopFaults();
    for (const auto& node : nodes_) {
      if (!node->host().crashed()) node->Finish();
    }
    for (const sim::Finding& finding : world().Finish()) {
      ADD_FAILURE() << finding.ToString();
    }
  }

  sim::World& world() { return run_->world(); }
  sim::Fabric& fabric() { return world().fabric(); }

  ContextOptions options_ = TwoLaneOptions();
  std::optional<ContextOptions> server_options_;
  std::vector<MoveSpy::Move> client_moves_;
  std::vector<MoveSpy::Move> server_moves_;
  std::unique_ptr<faults::AppliedPlan> run_;
  std::vector<std::unique_ptr<Node>> nodes_;
  Node* client_ = nullptr;
  Node* server_ = nullptr;
};

// ---- Opening.

TEST_F(ControlPlane, OpenSaysWhatIsMissing) {
  EXPECT_TRUE(Says(OpenWith("set devices=0", {}), "no RDMA device"));
  EXPECT_TRUE(Says(OpenWith("at 0s host=client -> port_down", {}),
                   "no active port: sim0 port 1: it is DOWN"));
}

TEST_F(ControlPlane, ASettingIsRefusedWithTheDevicesLimit) {
  const auto refusal = [this](auto NetworkOptions::* setting, auto value) {
    NetworkOptions network;
    network.*setting = value;
    return OpenWith("", network);
  };
  EXPECT_TRUE(Says(refusal(&NetworkOptions::mtu, 4096),
                   "sim0 port 1: mtu 4096 is above its active MTU 1024"));
  EXPECT_TRUE(Says(refusal(&NetworkOptions::port, 2),
                   "port 2 is above its number of ports, 1"));
  EXPECT_TRUE(Says(refusal(&NetworkOptions::gid_index, 16),
                   "gid_index 16 is beyond its table of 16"));
  EXPECT_TRUE(Says(refusal(&NetworkOptions::gid_subnet, "192.168.0.0/16"),
                   "no GID in gid_subnet 192.168.0.0/16"));
  EXPECT_TRUE(Says(
      refusal(&NetworkOptions::devices, std::vector<std::string>{"mlx5_0"}),
      "\"mlx5_0\", but this host has sim0"));
}

TEST_F(ControlPlane, AFailedOpenKeepsTryingWhatItCouldNotRollBack) {
  EXPECT_EQ(VerbErrno(OpenWith("alloc_pd -> ENOMEM\nclose_device -> EIO", {})),
            ENOMEM);
  EXPECT_EQ(fabric().LiveObjects().size(), 1u);
  run_->StopFaults();
  world().RunFor(absl::Seconds(2));
  EXPECT_EQ(fabric().LiveObjects().size(), 0u);
}

TEST_F(ControlPlane, InspectionExplainsEachDevice) {
  MakeWorld("set devices=2");
  sim::Host& host = world().host("client");
  ASSERT_EQ(fabric().PortDown({host.id(), "sim1"}), absl::OkStatus());
  const std::vector<DeviceReport> reports =
      InspectDevices(host.backend()).value();
  ASSERT_EQ(reports.size(), 2u);
  EXPECT_EQ(reports[0].status, absl::OkStatus());
  EXPECT_EQ(reports[0].ports.at(0).chosen_gid_index, 1);
  EXPECT_NE(reports[0].pci_address, reports[1].pci_address);
  EXPECT_GE(reports[0].numa_node, 0);
  EXPECT_TRUE(Says(reports[1].status, "sim1 port 1: it is DOWN"));
}

// ---- Transitions.

TEST_F(ControlPlane, SettingsReachTheQpsAndTheWeakerEndSetsTheLimits) {
  options_.network.dscp = 26;
  options_.network.service_level = 3;
  options_.network.ack_timeout = 12;
  options_.network.retry_count = 5;
  options_.network.rnr_retry_count = 4;
  options_.network.rnr_timer = 9;
  Begin("set host=client mtu=4096\nset host=server max_qp_rd_atom=4");
  EXPECT_EQ(Connect().info().mtu, 1024);
  const ibv_qp_attr& rtr = client_moves_.at(0).attr;
  EXPECT_EQ(rtr.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(rtr.ah_attr.port_num, 1);
  EXPECT_EQ(rtr.ah_attr.grh.traffic_class, 26 << 2);
  EXPECT_EQ(rtr.ah_attr.sl, 3);
  EXPECT_EQ(rtr.min_rnr_timer, 9);
  const ibv_qp_attr& rts = client_moves_.at(1).attr;
  EXPECT_EQ(rts.max_rd_atomic, 4);
  EXPECT_EQ(rts.timeout, 12);
  EXPECT_EQ(rts.retry_cnt, 5);
  EXPECT_EQ(rts.rnr_retry, 4);
}

TEST_F(ControlPlane, AQuirkChangesOnlyItsVendorsAttributes) {
  Begin("set host=client vendor_id=16777215");
  Connect();
  EXPECT_EQ(client_moves_.at(1).attr.retry_cnt, 6);
  EXPECT_EQ(server_moves_.at(1).attr.retry_cnt, 7);
}

TEST_F(ControlPlane, InfinibandIsAddressedByLid) {
  Begin("set link_layer=infiniband");
  Connect();
  EXPECT_NE(client_moves_.at(0).attr.ah_attr.dlid, 0);
  EXPECT_EQ(client_moves_.at(0).attr.ah_attr.is_global, 0);
}

TEST_F(ControlPlane, EinvalIsReportedInFullAndNotTriedAgainUnchanged) {
  Begin("modify_qp host=client to=RTR -> EINVAL");
  const absl::Status status = client_->Dial(*server_).status();
  EXPECT_EQ(VerbErrno(status), EINVAL);
  EXPECT_TRUE(Says(status, "server:7000: sim0 port 1: ibv_modify_qp"));
  EXPECT_TRUE(Says(status, "to RTR from GID 10."));
  EXPECT_TRUE(Says(status, "path_mtu=1024"));
  EXPECT_EQ(client_moves_.size(), 1u);
  EXPECT_TRUE(Eventually(
      world(),
      [&] { return client_->HasNoConnection() && server_->HasNoConnection(); },
      absl::Seconds(1)));
}

TEST_F(ControlPlane, AnUnreachableRailIsLeftForAnother) {
  Begin("set devices=2\nmodify_qp dev=sim0 to=RTR -> delay 1s ETIMEDOUT");
  EXPECT_EQ(Connect().info().device, "sim1");
}

// ---- Teardown.

TEST_F(ControlPlane, ACqIsNotCountedAsDestroyedWhileItsQpLives) {
  int poisonings = 0;
  options_.hooks.on_poisoned = [&](const absl::Status&) { ++poisonings; };
  Begin("destroy_qp host=client qp=1 -> EBUSY");
  Connect();
  EXPECT_TRUE(Says(client_->Close(), "ibv_destroy_qp failed with EBUSY"));
  const ContextCounters& counters = client_->counters();
  EXPECT_EQ(counters.live_queue_pairs.value(), 1);
  EXPECT_EQ(counters.live_completion_queues.value(), 1);
  EXPECT_EQ(client_->LiveObjects(ObjectKind::kCq), 1);
  EXPECT_EQ(counters.poisoned_connections.value(), 1);
  EXPECT_EQ(counters.poisoned_objects.value(), 1);
  EXPECT_EQ(poisonings, 1);
  // Nor was its destroy, or any other that had to fail, even tried.
  EXPECT_EQ(fabric().counters().refusals, 0u);
}

TEST_F(ControlPlane, TheSuccessorOfAReplacedQpIsRetiredToo) {
  options_.connections.reconnect_timeout = absl::Seconds(10);
  options_.connections.packet_lifetime = absl::Minutes(1);
  Begin();
  const Endpoint endpoint = Connect();
  BreakByPartition(endpoint);
  ASSERT_TRUE(Reaches(endpoint, 2));
  EXPECT_EQ(client_->counters().retired_identities.value(), 2);
  EXPECT_EQ(client_->LiveObjects(ObjectKind::kCq), 1);
  EXPECT_EQ(client_->HangUp(endpoint), absl::OkStatus());
  ASSERT_TRUE(Eventually(world(), [&] { return client_->HasNoConnection(); }));
  EXPECT_EQ(client_->counters().retired_identities.value(), 4);
  world().RunFor(absl::Seconds(61));
  EXPECT_EQ(client_->counters().retired_identities.value(), 0);
}

TEST_F(ControlPlane, QpsAreRearmedWhereTheDeviceCanAndReplacedWhereNot) {
  options_.connections.reconnect_timeout = absl::Seconds(10);
  options_.connections.rearm_queue_pairs = true;
  Begin("set host=server reset_from_error=off");
  const Endpoint endpoint = Connect();
  BreakByPartition(endpoint);
  ASSERT_TRUE(Reaches(endpoint, 2));
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
  EXPECT_EQ(client_->counters().rearmed_queue_pairs.value(), 2);
  EXPECT_EQ(client_->counters().retired_identities.value(), 2);
  EXPECT_EQ(server_->counters().rearmed_queue_pairs.value(), 0);
  EXPECT_EQ(server_->accepted().size(), 1u);
}

TEST_F(ControlPlane, NoQpStartsInARetiredWindowEvenWhenThatTakesAVeto) {
  // After an abrupt close the next 4096 PSNs are retired. The client's QP
  // numbers are always new, so only the server knows what to avoid.
  options_.connections.packet_lifetime = absl::Hours(1);
  options_.data.lanes = {
      {.send_depth = 8, .receive_depth = 4, .buffer_bytes = 256}};
  Begin("set host=client reuse_qp_numbers=off");
  for (int i = 0; i < 5000 && server_->counters().psn_vetoes.value() == 0;
       ++i) {
    client_->Dial(*server_).value();
    ASSERT_TRUE(Eventually(world(), [&] {
      return std::cmp_greater(server_->accepted().size(), i);
    }));
    for (Node* node : {client_, server_}) node->AbortEveryEndpoint();
    ASSERT_TRUE(
        Eventually(world(), [&] { return server_->HasNoConnection(); }));
  }
  EXPECT_GT(server_->counters().psn_vetoes.value(), 0);
  EXPECT_EQ(client_->counters().connect_retries.value(), 0);
  int clashes = 0;
  for (size_t later = 0; later < server_moves_.size(); later += 2) {
    const MoveSpy::Move* const moves = server_moves_.data();
    ASSERT_EQ(moves[later].qp_number, moves[0].qp_number);
    for (size_t earlier = 0; earlier < later; earlier += 2) {
      const uint32_t gap =
          moves[later].attr.rq_psn - moves[earlier].attr.rq_psn;
      clashes += gap % (1 << 24) < 4096 ? 1 : 0;
    }
  }
  EXPECT_EQ(clashes, 0);
}

TEST_F(ControlPlane, DestroysThatHangStallNeitherOthersNorShutdown) {
  options_.connections.blocking_threads = 2;
  Begin("destroy_qp host=client -> hang");
  for (int i = 0; i < 4; ++i) client_->HangUp(Connect()).IgnoreError();
  world().RunFor(absl::Seconds(5));
  EXPECT_EQ(client_->counters().poisoned_connections.value(), 4);
  EXPECT_TRUE(
      Says(client_->Close(), "ibv_destroy_qp on sim0 has not returned"));
}

TEST_F(ControlPlane, PoisonedConnectionsCountTowardsTheLimit) {
  options_.connections.max_connections = 2;
  Begin("destroy_qp host=client -> EBUSY");
  for (int i = 0; i < 2; ++i) client_->HangUp(Connect()).IgnoreError();
  EXPECT_TRUE(Says(client_->Dial(*server_).status(), "max_connections is 2"));
  run_->StopFaults();
  Connect();
}

// ---- Failures.

TEST_F(ControlPlane, ALocalFaultIsToldFromThePeers) {
  Begin();
  const Endpoint endpoint = Connect();
  const Endpoint at_server = server_->accepted().at(0);
  ASSERT_EQ(fabric().PortDown({client_->host().id(), ""}), absl::OkStatus());
  world().RunFor(absl::Seconds(20));
  EXPECT_EQ(endpoint.info().fault_side, FaultSide::kLocal);
  EXPECT_TRUE(Says(endpoint.info().status, "sim0 port 1 is down"));
  EXPECT_EQ(at_server.info().fault_side, FaultSide::kPeer);
  EXPECT_TRUE(client_->HasLogged("PORT_ERR"));
}

TEST_F(ControlPlane, ADeviceThatDiedUnannouncedAndCameBackIsNotWaitedFor) {
  Begin(
      "event type=DEVICE_FATAL -> drop\n"
      "at 1s host=client -> device_fatal\nat 1001ms host=client -> "
      "device_back");
  Connect();
  world().RunUntil(absl::Milliseconds(1010));
  EXPECT_EQ(client_->Close(), absl::OkStatus());
}

TEST_F(ControlPlane, AShortFlapIsRiddenOut) {
  Begin("at 1s host=client -> port_down\nat 1100ms host=client -> port_up");
  const Endpoint endpoint = Connect();
  world().RunUntil(absl::Milliseconds(1010));
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
}

class Outage : public ControlPlane,
               public testing::WithParamInterface<const char*> {};

TEST_P(Outage, EndsInANewGenerationOfTheSameEndpoint) {
  options_.connections.reconnect_timeout = absl::Seconds(60);
  Begin(GetParam());
  const Endpoint endpoint = Connect();
  world().RunFor(absl::Seconds(50));
  ASSERT_TRUE(Reaches(endpoint, 2)) << endpoint.info().status;
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
  EXPECT_EQ(server_->accepted().size(), 1u);
  EXPECT_EQ(client_->counters().poisoned_objects.value(), 0);
  EXPECT_EQ(server_->counters().poisoned_objects.value(), 0);
}

INSTANTIATE_TEST_SUITE_P(
    ControlPlane, Outage,
    testing::Values(
        "at 1s host=client -> port_down\nat 30s host=client -> port_up",
        "at 1s host=server -> port_down\nat 30s host=server -> port_up",
        "at 1s host=client -> gid_change index=5",
        "at 1s host=server -> gid_change index=5",
        "set ports=2\nat 1s host=client port=1 -> port_down",
        "set ports=2\nat 1s host=server port=1 -> port_down",
        "set devices=2\nat 1s host=server dev=sim0 -> device_fatal",
        "at 1s host=client -> device_fatal\nat 20s host=client -> device_back",
        "event type=DEVICE_FATAL -> drop\n"
        "at 1s host=client -> device_fatal\nat 20s host=client -> "
        "device_back"));

TEST_F(ControlPlane, NewQpsThatFailAtOnceAreTriedEverSlowerAndThenGivenUp) {
  options_.connections.reconnect_timeout = absl::Seconds(10);
  Begin("packet after=1s -> drop");
  const Endpoint endpoint = Connect();
  ASSERT_TRUE(Eventually(world(), [&] {
    return endpoint.info().state == EndpointState::kFailed;
  }));
  EXPECT_LT(endpoint.info().generation, 15u);
}

TEST_F(ControlPlane, KeepaliveDoesNotRelyOnTheNicGivingUp) {
  Begin("set retry_7_is_endless=on");
  const Endpoint endpoint = Connect();
  server_->host().Crash();
  world().RunFor(absl::Seconds(16));
  EXPECT_TRUE(Says(endpoint.info().status, "keepalive probe had no answer"));
}

TEST_F(ControlPlane, AnIdleHourCostsOnlyProbes) {
  Begin();
  const Endpoint endpoint = Connect();
  world().RunFor(absl::Hours(1));
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
  EXPECT_LE(endpoint.counters()->keepalive_probes.value(), 720);
}

TEST_F(ControlPlane, AGracefulCloseEndsAtItsTimeout) {
  Begin("set retry_7_is_endless=on");
  const Endpoint endpoint = Connect();
  server_->host().Crash();
  const absl::Duration start = world().now();
  EXPECT_TRUE(absl::IsDeadlineExceeded(client_->HangUp(endpoint)));
  EXPECT_LT(world().now() - start, absl::Seconds(3));
}

TEST_F(ControlPlane, AnInheritedContextIsInertInAForkedChild) {
  MakeWorld("");
  auto context = Context::Open(world().host("parent").backend()).value();
  const size_t objects = fabric().LiveObjects().size();
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = Says(context->Connect("parent:1").status(), "fork") &&
                         Says(context->Listen("parent:1").status(), "fork") &&
                         context->Progress() == 0;
    context = nullptr;
    world().RunFor(absl::Seconds(1));
    _exit(refused && fabric().LiveObjects().size() == objects ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(context->Close(), absl::OkStatus());
}

// ---- Many peers, and bad ones.

TEST_F(ControlPlane, ConnectManySkipsThoseConnectedAndGroupsFailuresByCause) {
  Begin();
  ContextOptions other_job = options_;
  other_job.connections.job_keys.current = "another job";
  const Node& stranger = AddNode("stranger", other_job);
  const EndpointId first =
      ConnectMany(*client_, {"server:7000"}).first.at(0).endpoint;
  EXPECT_EQ(ConnectMany(*server_, {"client:7000"}).second, absl::OkStatus());

  const auto [results, summary] = ConnectMany(
      *client_, {"server:1", "server:7000", stranger.address(), "server:2"});
  EXPECT_EQ(results.at(1).endpoint, first);
  EXPECT_TRUE(absl::IsPermissionDenied(results.at(2).status));
  EXPECT_TRUE(Says(summary,
                   "3 of 4 peers failed to connect; 2 (server:1, server:2): "));
  EXPECT_TRUE(Says(
      summary,
      "1 (stranger:7000): the peer refused: the two ends share no job key"));
  EXPECT_EQ(client_->LiveObjects(ObjectKind::kQp), 2);
  EXPECT_EQ(client_->counters().connections_established.value(), 1);
}

TEST_F(ControlPlane, KeysRotateUnderALiveConnection) {
  options_.connections.job_keys = {"old", ""};
  Begin();
  const Endpoint endpoint = Connect();
  server_->Do([](Context& c) { c.SetJobKeys({"new", "old"}).IgnoreError(); });
  Connect();
  server_->Do([](Context& c) { c.SetJobKeys({"new", ""}).IgnoreError(); });
  EXPECT_TRUE(absl::IsPermissionDenied(client_->Dial(*server_).status()));
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
}

TEST_F(ControlPlane, ALaterReleaseIsAnsweredInAVersionThatBothSpeak) {
  Begin();
  internal::Hello hello;
  hello.newest_version = 9;
  EXPECT_EQ(std::get<internal::Welcome>(AnswerTo(hello)).version, 1);
  hello.oldest_version = 8;
  EXPECT_TRUE(absl::StrContains(
      std::get<internal::Reject>(AnswerTo(hello)).reason, "versions 8 to 9"));
}

TEST_F(ControlPlane, SilentSlowAndSenselessClientsDoNotHoldUpTheListener) {
  options_.connections.max_pending_handshakes = 4;
  Begin();
  std::vector<int> streams;
  for (int i = 0; i < 12; ++i) {
    const char* const kFirstBytes[] = {"", "FLT", "GET / HTTP/1.1\r\n"};
    streams.push_back(OpenStream(kFirstBytes[i % 3]));
    EXPECT_LE(server_->counters().live_handshakes.value(), 4);
  }
  EXPECT_EQ(server_->LiveObjects(ObjectKind::kQp), 0);
  const absl::Duration start = world().now();
  Connect();
  EXPECT_LT(world().now() - start, absl::Milliseconds(500));
  world().RunFor(absl::Seconds(5));
  EXPECT_EQ(server_->counters().live_handshakes.value(), 0);
  for (const int stream : streams) client_->host().platform().Close(stream);
}

TEST_F(ControlPlane, ALiveListenerSurvivesDamagedHandshakes) {
  Begin();
  // Each round carries a real handshake, and changes one byte of it.
  uint64_t dice = 1;
  int connected = 0;
  for (int round = 0; round < 150; ++round) {
    dice = dice * 6364136223846793005u + 1442695040888963407u;
    size_t countdown = (dice >> 33) % 420;
    Endpoint ends[2];
    Node* const nodes[] = {client_, server_};
    for (const size_t end : {1, 0}) {
      const auto send = [&, end](absl::string_view view) {
        std::string bytes(view);
        if (countdown < bytes.size())
          bytes[countdown] ^= static_cast<char>(dice >> 56 | 1);
        countdown -= bytes.size();
        nodes[1 - end]->Start(
            [id = ends[1 - end].id(), bytes](Context& context) {
              context.DeliverHandshake(id, bytes).IgnoreError();
            });
      };
      nodes[end]->Do([&](Context& context) {
        ends[end] =
            context.ConnectOver({.initiator = end == 0, .send = send}).value();
      });
    }
    Eventually(world(), [&] {
      return ends[0].info().state != EndpointState::kConnecting;
    });
    connected += client_->Echo(ends[0]).ok() ? 1 : 0;
    for (Node* node : nodes) node->AbortEveryEndpoint();
    ASSERT_TRUE(Eventually(world(),
                           [&] {
                             return client_->HasNoConnection() &&
                                    server_->HasNoConnection();
                           }))
        << "round " << round;
  }
  EXPECT_GT(connected, 10);
  EXPECT_LT(connected, 140);
  Connect();
}

}  // namespace
}  // namespace faultline::matrices
