// Faults whose handling takes more connections, or time, than a matrix's cell.
#include <cerrno>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"
#include "verbs_sim/fabric.h"

namespace faultline::transport_tests {
namespace {

struct Troubles {
  bool lose_receives = false;
  bool keep_qps_running = false;
};

class TroubledVerbs : public ForwardingVerbs {
 public:
  TroubledVerbs(Verbs& below, const Troubles& troubles)
      : ForwardingVerbs(below), troubles_(troubles) {}

  int PollCq(ibv_cq* cq, int /*max_entries*/, ibv_wc* wc) override {
    const int count = below().PollCq(cq, 1, wc);
    const bool lost = troubles_.lose_receives && count == 1 &&
                      wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV;
    return lost ? 0 : count;
  }
  int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask) override {
    return troubles_.keep_qps_running ? EIO : below().ModifyQp(qp, attr, mask);
  }
  int DestroyQp(ibv_qp* qp) override {
    return troubles_.keep_qps_running ? EBUSY : below().DestroyQp(qp);
  }

 private:
  const Troubles& troubles_;
};

class Recovery : public testing::Test {
 protected:
  void Connect(const scenarios::Setup& setup) {
    pair_.world.AddLayer([this](sim::Host& host, Verbs& below) {
      return host.name() == "server"
                 ? std::make_unique<TroubledVerbs>(below, troubles_)
                 : nullptr;
    });
    pair_.Connect(setup);
  }

  absl::Status Pass(Endpoint from, Endpoint to) {
    Result result;
    absl::Status status = to.Receive(1, {}, result.callback()).status();
    if (!status.ok()) return status;
    pair_.Until([&] { return !IsTryAgain(from.Send(1, {}, nullptr)); });
    return pair_.Wait(result).status;
  }

  Troubles troubles_;
  Pair pair_;
};

TEST_F(Recovery, AResultComesWhileItsBufferIsStillHeld) {
  std::vector<char> memory(2000);
  Connect(scenarios::FiveLanes());
  // The client offers a message and then makes no progress.
  const std::string large = scenarios::Pattern(2, 2000);
  ASSERT_TRUE(pair_.to_server.Send(2, large, [](const Completion&) {}).ok());
  troubles_.keep_qps_running = true;
  bool released = false;
  const Completion result = pair_.to_client.ReceiveAndWait(
      2, absl::MakeSpan(memory),
      {.timeout = absl::Seconds(1), .on_release = [&] { released = true; }});
  EXPECT_TRUE(absl::IsDeadlineExceeded(result.status)) << result.status;
  EXPECT_FALSE(result.released);

  // The payload lands late, which is why the buffer had to stay.
  EXPECT_FALSE(pair_.Until([&] { return released; }, absl::Seconds(5)));
  EXPECT_EQ(std::string(memory.begin(), memory.end()), large);
  troubles_.keep_qps_running = false;
  EXPECT_TRUE(pair_.Until([&] { return released; }));
}

TEST_F(Recovery, AnSrqGetsBackTheBuffersOfLostCompletions) {
  Connect(scenarios::OneLaneWithSrq());
  const Endpoint steady_out = pair_.to_server;
  const Endpoint steady_in = pair_.to_client;
  // Together these lose more buffers than the SRQ has.
  for (int round = 0; round < 5; ++round) {
    pair_.Reconnect();
    troubles_.lose_receives = true;
    for (int i = 0; i < 2; ++i) {
      ASSERT_TRUE(pair_.to_server.Send(9, {}, nullptr).ok());
    }
    pair_.Settle();
    troubles_.lose_receives = false;
    EXPECT_EQ(Pass(pair_.to_server, pair_.to_client), absl::OkStatus());
    pair_.Settle();
    EXPECT_EQ(pair_.to_client.info().state, EndpointState::kFailed);
    pair_.to_server.Close(absl::ZeroDuration());
    ASSERT_EQ(Pass(steady_out, steady_in), absl::OkStatus()) << round;
  }
  Endpoint(steady_out).Close(absl::ZeroDuration());
  Endpoint(steady_in).Close(absl::ZeroDuration());
}

TEST_F(Recovery, CqsGrowWithConnectionsAndTheirRoomIsUsedAgain) {
  scenarios::Setup setup = scenarios::FiveLanes();
  setup.server.data.cq_entries = 1;
  Connect(setup);
  const Counter& cqs = pair_.server->counters()->live_completion_queues;
  const int64_t at_first = cqs.value();
  int64_t after_one_round = 0;
  for (int round = 0; round < 4; ++round) {
    std::vector<Endpoint> endpoints;
    for (int i = 0; i < 8; ++i) {
      pair_.Reconnect();
      EXPECT_EQ(Pass(pair_.to_server, pair_.to_client), absl::OkStatus());
      endpoints.insert(endpoints.end(), {pair_.to_server, pair_.to_client});
    }
    // All flush at once, which would overrun a CQ that was too small.
    for (Endpoint& endpoint : endpoints) endpoint.Close(absl::ZeroDuration());
    pair_.Until([] { return false; }, absl::Seconds(1));
    if (round == 0) after_one_round = cqs.value();
  }
  EXPECT_GT(after_one_round, at_first);
  EXPECT_EQ(cqs.value(), after_one_round);
}

TEST_F(Recovery, APeerThatMakesNoProgressIsNotTakenForDead) {
  Connect(scenarios::FiveLanes());
  pair_.client->RunUntil([] { return false; }, absl::Minutes(2)).IgnoreError();
  EXPECT_GT(pair_.to_server.counters()->keepalive_probes.value(), 8);
  EXPECT_EQ(Pass(pair_.to_server, pair_.to_client), absl::OkStatus());
}

}  // namespace
}  // namespace faultline::transport_tests
