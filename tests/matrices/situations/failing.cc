// Connections that fail, and endpoints that get new ones.
#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>
#include <vector>

#include "tests/matrices/situations/situation.h"
#include "transport/verbs/verb_status.h"

namespace faultline::matrices {
namespace {

bool HasGeneration(Situation& s, uint32_t generation,
                   absl::Duration timeout = absl::Seconds(90)) {
  return s.Within(timeout, [&] {
    return s.to_server.info().state == EndpointState::kReady &&
           s.to_server.info().generation == generation;
  });
}

// Fails the client's present connection at once, and by its own doing.
void TimeOutASend(Situation& s) {
  s.client().Do([&](Context&) {
    s.to_server.SendAndWait(
        1, {}, {.timeout = absl::Milliseconds(1), .synchronous = true});
  });
}

SITUATION(Failing, ALocalFaultIsToldFromThePeers,
          "at 1s host=client -> port_down") {
  REQUIRE_OK(s.Connect());
  s.world.RunFor(absl::Seconds(20));
  REQUIRE(s.to_server.info().fault_side == FaultSide::kLocal);
  REQUIRE_SAYS(s.to_server.info().status, "sim0 port 1 is down");
  REQUIRE(s.client().counters().local_failures.value() == 1);
  REQUIRE(s.client().HasLogged("PORT_ERR"));
  REQUIRE(s.to_client.info().fault_side == FaultSide::kPeer);
  REQUIRE(s.server().counters().peer_failures.value() == 1);
}

SITUATION(Failing, TheFirstCauseIsKeptAndShowsAtOnce,
          "post_send host=client after=1s -> EINVAL") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(2));
  Result& sent = s.NewResult();
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Send(1, {}, sent.callback()));
    REQUIRE(!s.to_server.Send(2, {}, nullptr).ok());
  });
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed, kPrompt));
  REQUIRE(s.Comes(sent) && sent->outcome == Outcome::kFailed);
  REQUIRE(VerbErrno(sent->status) == EINVAL);
  REQUIRE(s.to_server.info().fault_side == FaultSide::kLocal);
  REQUIRE(s.client().changes().size() == 2);
  REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
}

SITUATION(Failing, AMessageBehindOneWithNoHandlerIsStillDelivered, "") {
  REQUIRE_OK(s.Connect());
  // Both arrive while the server is away, and come in one poll.
  s.server().Start([&](Context&) { s.world.RunFor(kPrompt); });
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.SendActive(99, {}, nullptr));
    REQUIRE_OK(s.to_server.Send(1, {}, nullptr));
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, 2 * kPrompt));
  REQUIRE_SAYS(s.to_client.info().status, "99, which has no handler");
  s.server().Do(
      [&](Context& context) { REQUIRE(context.Probe(1).has_value()); });
}

SITUATION(Failing, AnEventThatCannotBeReadIsAskedForEverSlower,
          "get_async_event host=client -> EINVAL\n"
          "at 1s host=client -> port_down\nat 1001ms host=client -> port_up") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(2));
  REQUIRE(s.client().counters().async_events.value() == 0);
  s.cell.StopFaults();
  REQUIRE(s.Within(absl::Seconds(2),
                   [&] { return s.client().HasLogged("PORT_ACTIVE"); }));
}

SITUATION(Failing, AShortFlapIsRiddenOut,
          "at 1s host=client -> port_down\nat 1100ms host=client -> port_up") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Milliseconds(1010));
  REQUIRE_OK(s.client().Echo(s.to_server));
}

SITUATION(Failing, ACqThatCannotBePolledTakesItsDeviceDownAndUpAgain,
          "poll_cq host=client after=1s nth=1..3 -> EIO") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Echo(s.to_server).IgnoreError();
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed, kPrompt));
  REQUIRE_SAYS(s.to_server.info().status, "ibv_poll_cq");
  REQUIRE(
      s.Within(kPrompt, [&] { return s.client().HasLogged("open again"); }));
  REQUIRE_OK(s.Connect());
}

SITUATION(Failing, AnIdleDeviceThatDiedUnannouncedIsNoticedWhenItIsUsed,
          "event type=DEVICE_FATAL -> drop\n"
          "at 1s -> device_fatal\nat 2s -> device_back") {
  REQUIRE_OK(s.Open());
  s.world.RunUntil(absl::Seconds(3));
  s.server().Do([&](Context& context) {
    REQUIRE_SAYS(context.Register(s.NewBuffer(8).data(), 8).status(), "EIO");
  });
  REQUIRE(
      s.Within(kPrompt, [&] { return s.server().HasLogged("open again"); }));
  REQUIRE_OK(s.Connect());
}

// The new QP answers the old one's packets with a NAK, to its own peer.
SITUATION(Failing, APeerThatStillSendsToAReusedQpNumberHarmsNothing, "") {
  REQUIRE_OK(s.Connect());
  Endpoint abandoned = s.to_client;
  s.client().AbortEveryEndpoint();
  REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
  for (int round = 0; round < 4; ++round) {
    REQUIRE_OK(s.Connect());
    const auto& moves = s.witness.moves("client");
    REQUIRE(std::any_of(moves.end() - 4, moves.end(), [&](const auto& move) {
      return move.qp_number == moves.front().qp_number;
    }));
    s.server().Do([&](Context&) {
      const absl::Status stale = abandoned.Send(1, {}, nullptr);
      REQUIRE(stale.ok() || round > 0);
      REQUIRE_OK(s.to_client.Send(1, {}, nullptr));
    });
    REQUIRE_OK(s.client().HangUp(s.to_server));
    REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
  }
}

SITUATION(Failing, KeepaliveDoesNotRelyOnTheNicGivingUp,
          "set retry_7_is_endless=on") {
  REQUIRE_OK(s.Connect());
  s.server().host().Crash();
  s.world.RunFor(absl::Seconds(16));
  REQUIRE_SAYS(s.to_server.info().status, "keepalive probe had no answer");
}

SITUATION(Failing, ALostCompletionShowsEvenIfAllLaterOnesAreLost,
          "completion host=client queue=recv after=1s -> drop") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  // The answer is found in its buffer, once the connection has failed.
  REQUIRE_OK(s.client().Echo(s.to_server));
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed, kPrompt));
  REQUIRE_SAYS(s.to_server.info().status, "stall_timeout");
}

void RideOutThePlan(Situation& s) {
  s.options.connections.reconnect_timeout = absl::Seconds(60);
  REQUIRE_OK(s.Connect());
  s.world.RunFor(absl::Seconds(50));
  REQUIRE(HasGeneration(s, 2));
  REQUIRE_OK(s.client().Echo(s.to_server));
  REQUIRE(s.server().accepted().size() == 1);
  REQUIRE(s.client().counters().poisoned_objects.value() == 0);
  REQUIRE(s.server().counters().poisoned_objects.value() == 0);
}

[[maybe_unused]] const bool kOutages = [] {
  const std::pair<const char*, const char*> outages[] = {
      {"ItsPortDown",
       "at 1s host=client -> port_down\nat 30s host=client -> port_up"},
      {"ThePeersPortDown",
       "at 1s host=server -> port_down\nat 30s host=server -> port_up"},
      {"ItsGidMoved", "at 1s host=client -> gid_change index=5"},
      {"ThePeersGidMoved", "at 1s host=server -> gid_change index=5"},
      {"OneOfItsPortsDown",
       "set ports=2\nat 1s host=client port=1 -> port_down"},
      {"OneOfThePeersPortsDown",
       "set ports=2\nat 1s host=server port=1 -> port_down"},
      {"OneOfThePeersDevicesDead",
       "set devices=2\nat 1s host=server dev=sim0 -> device_fatal"},
      {"ItsDeviceDead",
       "at 1s host=client -> device_fatal\nat 20s host=client -> device_back"},
      {"ItsDeviceDeadUnannounced",
       "event type=DEVICE_FATAL -> drop\n"
       "at 1s host=client -> device_fatal\nat 20s host=client -> device_back"},
  };
  for (const auto& [name, plan] : outages) {
    Situation::Register("Outage", name, plan, __FILE__, __LINE__,
                        RideOutThePlan);
  }
  return true;
}();

SITUATION(Reconnecting, IsAnnouncedWithItsCauseAndIsPrompt, "") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  REQUIRE_OK(s.Connect());
  TimeOutASend(s);
  REQUIRE(HasGeneration(s, 2, kPrompt));
  const std::vector<EndpointInfo>& changes = s.client().changes();
  s.world.RunFor(kPrompt);
  REQUIRE(changes.size() == 3);
  REQUIRE(changes[1].state == EndpointState::kReconnecting);
  REQUIRE(changes[1].fault_side == FaultSide::kPeer);
  REQUIRE_SAYS(changes[1].status, "timeout passed");
  REQUIRE(s.client().counters().reconnects.value() == 1);
  REQUIRE_OK(s.client().Echo(s.to_server));
}

SITUATION(Reconnecting, AConnectionThatFailsYoungIsFollowedLaterAndElsewhere,
          "set ports=2") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  REQUIRE_OK(s.Connect());
  const int ports[] = {1, 2, 1, 2};
  for (uint32_t failures = 1; failures <= 4; ++failures) {
    TimeOutASend(s);
    REQUIRE(failures < 4 || !HasGeneration(s, 5, absl::Milliseconds(100)));
    REQUIRE(HasGeneration(s, failures + 1));
    REQUIRE(s.to_server.info().port == ports[failures - 1]);
    REQUIRE_OK(s.client().Echo(s.to_server));
  }
  // One that has lasted starts afresh, long after the first deadline.
  s.world.RunFor(absl::Seconds(30));
  TimeOutASend(s);
  REQUIRE(HasGeneration(s, 6, kPrompt));
  REQUIRE(s.to_server.info().port == 1);
}

SITUATION(Reconnecting, LooksThePeersNameUpAgain,
          "point name=resolve after=1s -> fail") {
  s.options.connections.reconnect_timeout = absl::Seconds(1);
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  TimeOutASend(s);
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed, absl::Seconds(2)));
  REQUIRE_SAYS(s.to_server.info().status, "reconnecting failed: resolve");
}

SITUATION(Reconnecting, WaitsForTheOldQpsButTheResultDoesNot,
          "modify_qp host=client to=ERR -> delay 500ms") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  REQUIRE_OK(s.Connect());
  TimeOutASend(s);
  REQUIRE(s.world.now() < s.options.data.release_grace + kPrompt);
  REQUIRE(!s.Within(absl::Milliseconds(700),
                    [&] { return s.to_server.info().generation > 1; }));
  REQUIRE(HasGeneration(s, 2));
}

SITUATION(Reconnecting, NewQpsThatFailAtOnceAreGivenUp,
          "packet after=1s -> drop") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  REQUIRE_OK(s.Connect());
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed));
  REQUIRE(s.to_server.info().generation < 15);
  REQUIRE_SAYS(s.to_server.info().status, "reconnecting failed");
}

SITUATION(Reconnecting, TheSuccessorOfAReplacedQpIsRetiredToo, "") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  s.options.connections.packet_lifetime = absl::Minutes(1);
  REQUIRE_OK(s.Connect());
  const Counter& retired = s.client().counters().retired_identities;
  REQUIRE_OK(s.BreakByPartition());
  REQUIRE(HasGeneration(s, 2));
  REQUIRE(retired.value() == 2);
  REQUIRE(s.client().LiveObjects(sim::ObjectKind::kCq) == 1);
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
  REQUIRE(retired.value() == 4);
  s.world.RunFor(absl::Seconds(61));
  REQUIRE(retired.value() == 0);
}

SITUATION(Reconnecting, QpsAreRearmedWhereTheDeviceCanAndReplacedWhereNot,
          "set host=server reset_from_error=off") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  s.options.connections.rearm_queue_pairs = true;
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.BreakByPartition());
  REQUIRE(HasGeneration(s, 2));
  REQUIRE_OK(s.client().Echo(s.to_server));
  REQUIRE(s.client().counters().rearmed_queue_pairs.value() == 2);
  REQUIRE(s.client().counters().retired_identities.value() == 2);
  REQUIRE(s.server().counters().rearmed_queue_pairs.value() == 0);
  REQUIRE(s.server().counters().retired_identities.value() == 2);
  REQUIRE(s.server().accepted().size() == 1);
}

SITUATION(Reconnecting, CanBeCalledOffWhileItsQpsAreBeingRearmed,
          "modify_qp host=client to=RESET -> delay 100ms") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  s.options.connections.rearm_queue_pairs = true;
  REQUIRE_OK(s.Connect());
  s.client().Start([&](Context&) {
    s.to_server
        .Send(1, {}, s.NewResult().callback(),
              {.timeout = absl::Milliseconds(1), .synchronous = true})
        .IgnoreError();
  });
  REQUIRE(s.Reaches(s.to_server, EndpointState::kReconnecting, kPrompt));
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(
      s.Within(absl::Seconds(1), [&] { return s.client().HasNoConnection(); }));
}

}  // namespace
}  // namespace faultline::matrices
