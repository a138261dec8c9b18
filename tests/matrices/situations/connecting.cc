// Making connections: their attributes, their retries and their refusals.
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/matrices/situations/situation.h"
#include "transport/verbs/verb_status.h"

namespace faultline::matrices {
namespace {

struct ManyOutcome {
  std::vector<PeerResult> peers;
  absl::Status summary;
};

ManyOutcome ConnectToAll(Node& node,
                         const std::vector<std::string>& addresses) {
  std::optional<ManyOutcome> outcome;
  node.Do([&](Context& context) {
    context.ConnectMany(addresses, {}, [&](auto peers, auto summary) {
      outcome = {std::move(peers), std::move(summary)};
    });
    context.RunUntil([&] { return outcome.has_value(); }).IgnoreError();
  });
  return outcome.value_or(ManyOutcome());
}

SITUATION(Connecting, SettingsReachTheQpsAndTheWeakerEndSetsTheLimits,
          "set host=client mtu=4096\nset host=server max_qp_rd_atom=4") {
  s.options.network = {.dscp = 26,
                       .service_level = 3,
                       .ack_timeout = 12,
                       .retry_count = 5,
                       .rnr_retry_count = 4,
                       .rnr_timer = 9};
  REQUIRE_OK(s.Connect());
  REQUIRE(s.to_server.info().mtu == 1024);
  const ibv_qp_attr rtr = s.witness.moves("client").at(0).attr;
  REQUIRE(rtr.path_mtu == IBV_MTU_1024 && rtr.min_rnr_timer == 9);
  REQUIRE(rtr.ah_attr.port_num == 1 && rtr.ah_attr.sl == 3);
  REQUIRE(rtr.ah_attr.grh.traffic_class == 26 << 2);
  const ibv_qp_attr rts = s.witness.moves("client").at(1).attr;
  REQUIRE(rts.max_rd_atomic == 4 && rts.timeout == 12);
  REQUIRE(rts.retry_cnt == 5 && rts.rnr_retry == 4);
}

SITUATION(Connecting, UsesTheDeviceAndAddressThatAreNamed, "set devices=2") {
  s.options.network = {.devices = {"sim1", "sim1"}, .gid_subnet = "10.0.0.0/8"};
  REQUIRE_OK(s.Connect());
  REQUIRE(s.to_server.info().device == "sim1");
  REQUIRE(s.client().counters().live_devices.value() == 1);
}

SITUATION(Connecting, AQuirkChangesOnlyItsVendorsAttributes,
          "set host=client vendor_id=16777215") {
  REQUIRE_OK(s.Connect());
  REQUIRE(s.witness.moves("client").at(1).attr.retry_cnt == 6);
  REQUIRE(s.witness.moves("server").at(1).attr.retry_cnt == 7);
}

SITUATION(Connecting, InfinibandIsAddressedByLid, "set link_layer=infiniband") {
  REQUIRE_OK(s.Connect());
  const ibv_ah_attr address = s.witness.moves("client").at(0).attr.ah_attr;
  REQUIRE(address.dlid != 0 && address.is_global == 0);
}

SITUATION(Connecting, EinvalIsReportedInFullAndNotTriedAgainUnchanged,
          "modify_qp host=client to=RTR -> EINVAL") {
  const absl::Status status = s.Connect();
  REQUIRE(VerbErrno(status) == EINVAL);
  REQUIRE_SAYS(status, "server:7000: sim0 port 1: ibv_modify_qp");
  REQUIRE_SAYS(status, "to RTR from GID 10.");
  REQUIRE_SAYS(status, "path_mtu=1024");
  REQUIRE(s.witness.moves("client").size() == 1);
  REQUIRE(s.client().HasLogged("(1 attempts failed)"));
  REQUIRE(s.client().counters().local_failures.value() == 1);
  REQUIRE(s.Within(kPrompt, [&] {
    return s.client().HasNoConnection() && s.server().HasNoConnection();
  }));
}

SITUATION(Connecting, ThePeersReasonIsPassedOnAtOnce,
          "create_cq host=server -> EINVAL") {
  REQUIRE_SAYS(s.Connect(), "the peer refused: ibv_create_cq failed");
  REQUIRE(s.world.now() < 2 * kPrompt);
  REQUIRE(s.Within(kPrompt, [&] { return s.server().HasNoConnection(); }));
}

SITUATION(Connecting, ALocalRefusalEndsTheAttemptAtOnce,
          "create_cq host=client -> EINVAL") {
  REQUIRE_SAYS(s.Connect(), "ibv_create_cq failed");
  REQUIRE(s.world.now() < 2 * kPrompt);
}

SITUATION(Connecting, AnUnreachableRailIsLeftForAnother,
          "set devices=2\nmodify_qp dev=sim0 to=RTR -> delay 1s ETIMEDOUT") {
  REQUIRE_OK(s.Connect());
  REQUIRE(s.to_server.info().device == "sim1");
}

SITUATION(Connecting, AnAbsentListenerIsTriedEverSlower, "") {
  REQUIRE_OK(s.Open());
  s.server().Do([](Context& context) { context.StopListening(); });
  s.client().Do([&](Context& context) {
    const auto endpoint =
        context.Connect(s.server().address(), {.timeout = absl::Seconds(3)});
    REQUIRE_OK(endpoint.status());
    s.to_server = *endpoint;
    REQUIRE_SAYS(
        s.to_server.SendAndWait(1, {}, {.timeout = absl::Seconds(1)}).status,
        "the wait ran out");
  });
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed, absl::Seconds(3)));
  const int64_t retries = s.client().counters().connect_retries.value();
  REQUIRE(retries >= 5 && retries <= 12);
  REQUIRE(s.to_server.counters()->connect_retries.value() == retries);
}

SITUATION(Connecting, CanBeCalledOff,
          "modify_qp host=client to=RTR -> delay 1s") {
  REQUIRE_OK(s.Open());
  s.client().Do([&](Context& context) {
    s.to_server = context.Connect(s.server().address()).value_or(Endpoint());
  });
  s.world.RunFor(kPrompt);
  REQUIRE(s.to_server.info().state == EndpointState::kConnecting);
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(kPrompt, [&] { return s.server().HasNoConnection(); }));
  REQUIRE(
      s.Within(absl::Seconds(3), [&] { return s.client().HasNoConnection(); }));
  REQUIRE(s.client().poisonings() == 0);
}

SITUATION(Connecting, BadArgumentsAreRefusedAtOnce, "") {
  REQUIRE_OK(s.Open());
  s.client().Do([&](Context& context) {
    const ConnectOptions wordy = {.greeting = std::string(1025, 'x')};
    const auto send = [](absl::string_view) {};
    REQUIRE_SAYS(context.Connect("no port").status(), "no port");
    REQUIRE_SAYS(context.ConnectAndWait("server:7000", wordy).status(), "1025");
    REQUIRE_SAYS(context.ConnectOver({.send = send}, wordy).status(), "1025");
    REQUIRE_SAYS(context.ConnectOver({}).status(), "no send function");
    REQUIRE_SAYS(context.DeliverHandshake(EndpointId{99}, "x"), "has closed");
    REQUIRE(!context.Listen(s.client().address()).ok());
    absl::Status blocked;
    absl::Status waited;
    context.Post([&] {
      waited = context.RunUntil([] { return true; });
      blocked = context.ConnectAndWait(s.server().address()).status();
    });
    context.Progress();
    REQUIRE_SAYS(blocked, "inside a callback");
    REQUIRE_SAYS(waited, "inside a callback");
  });
  REQUIRE(s.client().HasNoConnection());
}

SITUATION(Connecting, ToManySkipsThoseConnectedAndGroupsFailuresByCause, "") {
  REQUIRE_OK(s.Open());
  s.options.connections.job_keys.current = "another job";
  REQUIRE_OK(s.node("stranger").Open());
  const ManyOutcome first = ConnectToAll(s.client(), {"server:7000"});
  REQUIRE_OK(first.summary);
  REQUIRE_OK(ConnectToAll(s.server(), {"client:7000"}).summary);

  const auto [peers, summary] = ConnectToAll(
      s.client(), {"server:1", "server:7000", "stranger:7000", "server:2"});
  REQUIRE(peers.at(1).endpoint == first.peers.at(0).endpoint);
  REQUIRE(absl::IsPermissionDenied(peers.at(2).status));
  REQUIRE_SAYS(summary,
               "3 of 4 peers failed to connect; 2 (server:1, server:2): ");
  REQUIRE_SAYS(
      summary,
      "1 (stranger:7000): the peer refused: the two ends share no job key");
  REQUIRE(s.client().LiveObjects(sim::ObjectKind::kQp) == 2);
  REQUIRE(s.client().counters().connections_established.value() == 1);
  REQUIRE_SAYS(ConnectToAll(s.client(), {"no port"}).summary, "1 of 1");
}

SITUATION(Connecting, KeysRotateUnderALiveConnection, "") {
  s.options.connections.job_keys = {"old", ""};
  REQUIRE_OK(s.Connect());
  const Endpoint first = s.to_server;
  s.server().Do([&](Context& c) { REQUIRE_OK(c.SetJobKeys({"new", "old"})); });
  REQUIRE_OK(s.Connect());
  s.server().Do([&](Context& c) { REQUIRE_OK(c.SetJobKeys({"new", ""})); });
  REQUIRE(absl::IsPermissionDenied(s.Connect()));
  REQUIRE_OK(s.client().Echo(first));
}

SITUATION(Connecting, NeedsASendBufferForTheGoodbye,
          "reg_mr host=client nth=3+ -> EINVAL") {
  REQUIRE_SAYS(s.Connect(), "ibv_reg_mr failed");
  REQUIRE(s.witness.moves("client").empty());
}

}  // namespace
}  // namespace faultline::matrices
