// Connections that share a receive queue.
#include "tests/matrices/situations/situation.h"

namespace faultline::matrices {
namespace {

SITUATION(Sharing, ACloseWithNothingToFlushIsPrompt, "") {
  s.options.data.srq_depth = 8;
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(kPrompt, [&] { return s.client().HasNoConnection(); }));
  REQUIRE(s.world.now() < 2 * kPrompt);
}

SITUATION(Sharing, AFlushMayBeThatOfAnEarlierQp,
          "completion host=server queue=recv after=1s nth=1 -> "
          "status=WR_FLUSH_ERR\nevent -> drop optional") {
  s.options.data.srq_depth = 8;
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  REQUIRE(!s.client().Echo(s.to_server).ok());
  s.world.RunFor(kPrompt);
  REQUIRE(s.to_client.counters()->flushed_completions.value() == 1);
  REQUIRE(s.to_client.info().state == EndpointState::kReady);
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, absl::Seconds(15)));
}

SITUATION(Sharing, AFailedReceiveFailsItsConnectionAtOnce,
          "completion host=server queue=recv after=1s nth=1 -> "
          "status=LOC_LEN_ERR\nevent -> drop optional") {
  s.options.data.srq_depth = 8;
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  REQUIRE(!s.client().Echo(s.to_server).ok());
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, kPrompt));
  REQUIRE_SAYS(s.to_client.info().status, "LOC_LEN_ERR");
  // The failure may have taken buffers, so the last to leave destroys it.
  REQUIRE(s.Within(absl::Seconds(1), [&] {
    return s.server().LiveObjects(sim::ObjectKind::kSrq) == 0;
  }));
  REQUIRE_OK(s.Connect());
}

SITUATION(Sharing, AQueueThatTakesNoReceivesRefusesTheConnection,
          "post_srq_recv host=client -> EINVAL") {
  s.options.data.srq_depth = 8;
  REQUIRE_SAYS(s.Connect(), "ibv_post_srq_recv failed with EINVAL");
  REQUIRE(s.witness.moves("client").empty());
}

SITUATION(Sharing, AQueueThatTakesNoMoreReceivesTakesItsDeviceDown,
          "post_srq_recv host=server after=1s nth=1 -> EINVAL") {
  s.options.data.srq_depth = 4;
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Echo(s.to_server).IgnoreError();
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, kPrompt));
  REQUIRE_SAYS(s.to_client.info().status, "ibv_post_srq_recv");
}

SITUATION(Sharing, LostCompletionsShowAndTheirBuffersComeBack,
          "completion host=server queue=recv after=1s nth=1..3 -> drop") {
  s.options.data.srq_depth = 3;
  s.options.connections.keepalive_interval = absl::InfiniteDuration();
  REQUIRE_OK(s.Connect());
  const Endpoint bystander = s.to_server;
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context&) {
    for (int i = 0; i < 3; ++i) REQUIRE_OK(s.to_server.Send(1, {}, nullptr));
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, absl::Seconds(13)));
  REQUIRE_SAYS(s.to_client.info().status, "no receive that was due");
  REQUIRE_OK(s.client().Echo(bystander));
}

SITUATION(Sharing, CompletionsThatAllNameNoQpShow,
          "completion host=server queue=recv after=1s -> corrupt=qp_num wild") {
  s.options.data.srq_depth = 8;
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do(
      [&](Context&) { REQUIRE_OK(s.to_server.Send(1, {}, nullptr)); });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, absl::Seconds(13)));
}

}  // namespace
}  // namespace faultline::matrices
