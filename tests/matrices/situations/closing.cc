// Closing endpoints and contexts, and destroys that refuse or hang.
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "tests/matrices/situations/situation.h"

namespace faultline::matrices {
namespace {

SITUATION(Closing, DeliversWhatWasSentAndRefusesTheRest, "") {
  s.options.data.max_orphaned_bytes = 2 * size_t{128 + 3};
  REQUIRE_OK(s.Connect());
  const auto send_to_client = [&](Context&) {
    REQUIRE_OK(s.to_client.Send(7, {}, nullptr));
  };
  s.server().Do(send_to_client);
  s.world.RunFor(absl::Milliseconds(1));
  s.client().Do([&](Context& context) {
    for (const uint64_t tag : {1, 2, 3}) {
      REQUIRE_OK(s.to_server.Send(tag, std::string("bye"), nullptr));
    }
    REQUIRE(context.Probe(7).has_value());
    context.self().Close();
    s.to_server.Close();
    REQUIRE(!context.Probe(7));
    REQUIRE_SAYS(s.to_server.Send(4, {}, nullptr), "closed here");
    REQUIRE_OK(context.self().Send(4, {}, nullptr));
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kClosed, kPrompt));
  REQUIRE_OK(s.to_client.info().status);
  s.server().Do([&](Context&) {
    const absl::Span<char> text = s.NewBuffer(3);
    REQUIRE_OK(s.to_client.ReceiveAndWait(3, text).status);
    REQUIRE(absl::string_view(text.data(), 3) == "bye");
    REQUIRE_SAYS(s.to_client.ReceiveAndWait(1, text).status, "were dropped");
    REQUIRE_SAYS(s.to_client.ReceiveAndWait(1, text).status, "is closed");
    s.to_client.Close();
    REQUIRE_SAYS(s.to_client.ReceiveAndWait(2, text).status, "closed here");
  });
  REQUIRE(s.server().HasLogged("max_orphaned_bytes"));
}

SITUATION(Closing, WaitsForALaneThatIsBehindTheGoodbye,
          "packet host=client opcode=RDMA_WRITE nth=1..2 after=1s -> drop") {
  REQUIRE_OK(s.Connect());
  const Region& target = s.Register(s.server(), 8, {.remote_write = true});
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context&) {
    REQUIRE_OK(target.Key().status());
    REQUIRE_OK(
        s.to_server.Put(std::string("the last"), *target.Key(), 0, nullptr));
    s.to_server.Close();
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kClosed, absl::Seconds(1)));
  REQUIRE_OK(s.to_client.info().status);
  REQUIRE(s.Reaches(s.to_server, EndpointState::kClosed, kPrompt));
  REQUIRE(std::string(static_cast<char*>(target.All().data()), 8) ==
          "the last");
}

SITUATION(Closing, CancelsThePeersUnmatchedOffer, "") {
  REQUIRE_OK(s.Connect());
  Result& offer = s.NewResult();
  s.client().Do([&](Context&) {
    REQUIRE_OK(
        s.to_server.Send(1, Buffer(s.NewBuffer(3000)), offer.callback()));
  });
  REQUIRE_OK(s.server().HangUp(s.to_client));
  REQUIRE(s.Comes(offer) && offer->outcome == Outcome::kFailed);
  REQUIRE_SAYS(offer->status, "the peer closed before a receive matched");
}

SITUATION(Closing, AbruptlyIsPromptAndCancelsWhatWaits, "") {
  REQUIRE_OK(s.Connect());
  Result& receive = s.NewResult();
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Receive(1, {}, receive.callback()).status());
    s.to_server.Close(absl::ZeroDuration());
  });
  REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
  REQUIRE_OK(s.to_server.info().status);
  REQUIRE(s.Comes(receive) && absl::IsCancelled(receive->status));
  REQUIRE(!s.client().HasLogged(" "));
}

SITUATION(Closing, EndsAtTheEarliestOfItsTimeouts,
          "set retry_7_is_endless=on") {
  REQUIRE_OK(s.Connect());
  s.server().host().Crash();
  for (const int seconds : {4, 1, 3}) {
    s.client().Do([&](Context&) { s.to_server.Close(absl::Seconds(seconds)); });
    s.world.RunFor(kPrompt);
  }
  REQUIRE(
      !s.Reaches(s.to_server, EndpointState::kClosed, absl::Milliseconds(900)));
  REQUIRE(
      s.Reaches(s.to_server, EndpointState::kClosed, absl::Milliseconds(200)));
  REQUIRE_SAYS(s.to_server.info().status, "ran out of time");
  REQUIRE(s.client().HasLogged("closing the connection to server:7000: the"));
}

SITUATION(Closing, WaitsForAFlushOnlySoLongAndSaysWhyThereIsNone,
          "modify_qp host=client to=ERR -> EIO\nquery_qp host=server -> EIO") {
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(absl::Milliseconds(100), [&] {
    return s.client().HasNoConnection() && s.server().HasNoConnection();
  }));
  REQUIRE(s.client().HasLogged("ibv_modify_qp failed with EIO"));
  REQUIRE(s.server().HasLogged("ibv_query_qp failed with EIO"));
}

SITUATION(Closing, AContextGivesEveryResultAndThenRefusesMore, "") {
  REQUIRE_OK(s.Connect());
  const Region& region = s.Register(s.client(), 1, {.remote_read = true});
  Result& receive = s.NewResult();
  Result& send = s.NewResult();
  s.client().Do([&](Context& context) {
    REQUIRE_OK(context.Receive(1, region.All(), receive.callback()).status());
    REQUIRE_OK(
        context.self().Send(2, {}, send.callback(), {.synchronous = true}));
    absl::Status blocked;
    context.Post([&] { blocked = context.Close(); });
    context.Progress();
    REQUIRE_SAYS(blocked, "inside a callback");
    REQUIRE(!receive.has_value());
    const absl::Duration start = s.world.now();
    REQUIRE_OK(context.Close());
    REQUIRE(s.world.now() - start < kPrompt);
    REQUIRE(receive.has_value() && absl::IsCancelled(receive->status));
    REQUIRE(send.has_value() && absl::IsCancelled(send->status));
    REQUIRE(context.self().info().state == EndpointState::kClosed);
    REQUIRE_SAYS(context.Listen("client:1").status(), "closed");
    REQUIRE_SAYS(context.Connect("server:7000").status(), "closed");
    REQUIRE_SAYS(context.DeliverHandshake({}, ""), "the context is closed");
    // Its address is free.
    Platform& platform = s.client().host().platform();
    const absl::StatusOr<int> socket = platform.Listen(s.client().address());
    REQUIRE_OK(socket.status());
    platform.Close(*socket);
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kClosed, kPrompt));
  REQUIRE_OK(s.client().Close());
  REQUIRE_SAYS(s.to_server.Send(1, {}, nullptr), "has gone");
  REQUIRE_SAYS(region.Key().status(), "has gone");
}

SITUATION(Closing, AContextRefusesSendsFromItsCallbacks,
          "packet host=client after=1s nth=1 -> delay 5ms") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  absl::Status& late = s.cell.Make<absl::Status>();
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Send(1, {}, [&s, &late](const Completion&) {
      late = s.to_server.Send(2, {}, nullptr);
    }));
  });
  REQUIRE_OK(s.client().Close());
  REQUIRE_SAYS(late, "closed, or closing");
}

SITUATION(Closing, AContextWithNoTimeStillGivesEveryResult,
          "packet host=client after=1s -> drop\n"
          "modify_qp host=client to=ERR -> delay 1s") {
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(3000);
  s.world.RunUntil(absl::Seconds(1));
  Result& get = s.NewResult();
  s.client().Do([&](Context& context) {
    REQUIRE_OK(s.to_server.Get(s.NewBuffer(3000), key, 0, get.callback()));
    s.world.RunFor(kPrompt);
    REQUIRE_SAYS(context.Close(absl::ZeroDuration()), "objects are left");
    REQUIRE(get.has_value() && !get->released);
  });
}

SITUATION(Closing, AContextsDestructorDoesItToo, "") {
  REQUIRE_OK(s.Connect());
  s.cell.StopFaults();
  s.client().Destroy();
  REQUIRE(s.fabric().LiveObjects(s.id("client")).empty());
  REQUIRE(s.client().log().empty());
  REQUIRE(s.Reaches(s.to_client, EndpointState::kClosed, kPrompt));
}

SITUATION(Closing, ADeviceThatDiedUnannouncedAndCameBackIsNotWaitedFor,
          "event type=DEVICE_FATAL -> drop\n"
          "at 1s host=client -> device_fatal\n"
          "at 1001ms host=client -> device_back") {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Milliseconds(1010));
  REQUIRE_OK(s.client().Close());
}

SITUATION(Destroying, ACqIsNotCountedAsDestroyedWhileItsQpLives,
          "destroy_qp host=client qp=1 -> EBUSY") {
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(kPrompt, [&] { return s.client().poisonings() == 1; }));
  REQUIRE(s.client().HasLogged("keeps its buffers: ibv_destroy_qp failed"));
  REQUIRE_SAYS(s.client().Close(), "ibv_destroy_qp failed with EBUSY");
  const ContextCounters& counters = s.client().counters();
  REQUIRE(counters.live_queue_pairs.value() == 1);
  REQUIRE(counters.live_completion_queues.value() == 1);
  REQUIRE(s.client().LiveObjects(sim::ObjectKind::kCq) == 1);
  REQUIRE(counters.poisoned_connections.value() == 1);
  REQUIRE(counters.poisoned_objects.value() == 1);
  REQUIRE(s.client().poisonings() == 1);
  // Nor was its destroy, or any other that had to fail, even tried.
  REQUIRE(s.fabric().counters().refusals == 0);
  // The next Close tries at once, however long the reaper's pause has grown.
  s.cell.StopFaults();
  const absl::Duration start = s.world.now();
  REQUIRE_OK(s.client().Close());
  REQUIRE(s.world.now() - start < kPrompt);
}

SITUATION(Destroying, ADeadDevicesChannelIsTriedAgainIfNoCqHoldsIt,
          "at 1s host=client -> device_fatal\n"
          "destroy_comp_channel host=client nth=1 -> EBUSY") {
  REQUIRE_OK(s.Open());
  s.world.RunUntil(absl::Seconds(2));
  REQUIRE(s.client().counters().destroy_failures.value() == 1);
}

SITUATION(Destroying, ASlowOneIsNotPoisonedBeforeItsTimeout,
          "destroy_qp host=client -> delay 1s") {
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(
      s.Within(absl::Seconds(3), [&] { return s.client().HasNoConnection(); }));
  REQUIRE(s.client().poisonings() == 0);
}

SITUATION(Destroying, OnesThatHangStallNeitherOthersNorShutdown,
          "destroy_qp host=client -> hang") {
  s.options.connections.blocking_threads = 2;
  for (int i = 0; i < 4; ++i) {
    REQUIRE_OK(s.Connect());
    s.client().HangUp(s.to_server).IgnoreError();
  }
  s.world.RunFor(absl::Seconds(5));
  REQUIRE(s.client().counters().poisoned_connections.value() == 4);
  REQUIRE(s.client().HasLogged("a call on a QP has not returned in 2s"));
  REQUIRE_SAYS(s.client().Close(), "ibv_destroy_qp on sim0 has not returned");
}

SITUATION(Destroying, PoisonedConnectionsCountTowardsTheLimit,
          "destroy_qp host=client -> EBUSY") {
  s.options.connections.max_connections = 2;
  for (int i = 0; i < 2; ++i) {
    REQUIRE_OK(s.Connect());
    s.client().HangUp(s.to_server).IgnoreError();
  }
  REQUIRE_SAYS(s.Connect(), "max_connections is 2");
  s.cell.StopFaults();
  REQUIRE_OK(s.Connect());
}

// The process then exits, which is all that can reclaim the rest.
SITUATION(Destroying, AContextThatCannotCloseKeepsWhatANicCanReach,
          "modify_qp host=client to=ERR -> EIO\n"
          "destroy_qp host=client -> EBUSY\ndereg_mr host=client -> EBUSY\n"
          "packet host=client after=1s -> drop\nset retry_7_is_endless=on") {
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(3000);
  auto owner = std::make_shared<std::string>(3000, '\0');
  const std::weak_ptr<std::string> operations_memory = owner;
  auto other_owner = std::make_shared<int>();
  const std::weak_ptr<int> regions_memory = other_owner;
  Region& region = s.Register(s.client(), 8, {.owner = std::move(other_owner)});
  Result& get = s.NewResult();
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context&) {
    region = {};
    const Buffer buffer = absl::MakeSpan(*owner);
    REQUIRE_OK(s.to_server.Get(
        buffer, key, 0, [&get, owner = std::move(owner)](const Completion& c) {
          get.emplace(c);
        }));
  });
  s.client().Destroy();
  s.client().host().Crash();
  REQUIRE(s.client().HasLogged("verbs objects are left"));
  REQUIRE(get.has_value() && !get->released);
  REQUIRE(!operations_memory.expired() && !regions_memory.expired());
}

SITUATION(Destroying, AContextThatHasGoneMakesNoFurtherCall,
          "destroy_qp host=client nth=1 -> delay 8s") {
  s.options.connections.blocking_threads = 1;
  REQUIRE_OK(s.Connect());
  REQUIRE_SAYS(s.client().Close(), "has not returned");
  const absl::Duration start = s.world.now();
  s.client().Destroy();
  const bool at_once = s.world.now() == start;
  s.world.RunFor(absl::Seconds(10));
  const int qps = s.client().LiveObjects(sim::ObjectKind::kQp);
  s.client().host().Crash();
  REQUIRE(at_once && qps == 1);
}

}  // namespace
}  // namespace faultline::matrices
