// What takes the control plane too many connections, or too long, for a cell.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "faults/plan/parse.h"
#include "gtest/gtest.h"
#include "tests/matrices/node.h"
#include "tests/matrices/witness.h"
#include "tests/support/fired.h"
#include "transport/transport.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world.h"

namespace faultline::matrices {
namespace {

// Notes the attributes of every move to RTR and RTS.
class MoveSpy final : public ForwardingVerbs {
 public:
  using Move = Witness::Move;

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
      return host.name() == "server"
                 ? std::make_unique<MoveSpy>(below, server_moves_)
                 : nullptr;
    });
    client_ = &AddNode("client", options_);
    server_ = &AddNode("server", options_);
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

  void TearDown() override {
    test::ExpectEveryRuleFired(*run_);
    run_->StopFaults();
    for (const auto& node : nodes_) {
      if (!node->host().crashed()) node->Finish();
    }
    for (const sim::Finding& finding : world().Finish()) {
      ADD_FAILURE() << finding.ToString();
    }
  }

  sim::World& world() { return run_->world(); }
  sim::Fabric& fabric() { return FabricOf(world()); }

  ContextOptions options_ = TwoLaneOptions();
  std::vector<MoveSpy::Move> server_moves_;
  std::unique_ptr<faults::AppliedPlan> run_;
  std::vector<std::unique_ptr<Node>> nodes_;
  Node* client_ = nullptr;
  Node* server_ = nullptr;
};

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

TEST_F(ControlPlane, AnIdleHourCostsOnlyProbes) {
  Begin();
  const Endpoint endpoint = Connect();
  world().RunFor(absl::Hours(1));
  EXPECT_EQ(client_->Echo(endpoint), absl::OkStatus());
  EXPECT_GT(endpoint.counters()->keepalive_probes.value(), 0);
  EXPECT_LE(endpoint.counters()->keepalive_probes.value(), 720);
}

TEST_F(ControlPlane, AnInheritedContextIsInertInAForkedChild) {
  MakeWorld("");
  auto context = Context::Open(world().host("parent").backend()).value();
  const size_t objects = fabric().LiveObjects().size();
  const pid_t child = fork();
  if (child == 0) {
    const auto blames_fork = [](const absl::Status& status) {
      return absl::StrContains(status.message(), "fork");
    };
    const bool refused = blames_fork(context->Connect("parent:1").status()) &&
                         blames_fork(context->Listen("parent:1").status()) &&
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
