// A listener, and clients that are not this release's transport.
#include <string>
#include <utility>
#include <variant>

#include "tests/matrices/situations/situation.h"
#include "transport/handshake/conversation.h"

namespace faultline::matrices {
namespace {

// What the server first says to a stream that begins with `bytes`.
absl::StatusOr<internal::Message> AnswerTo(Situation& s,
                                           absl::string_view bytes) {
  const absl::StatusOr<int> stream = s.OpenStream(bytes);
  if (!stream.ok()) return stream.status();
  Platform& platform = s.world.host("director").platform();
  internal::Conversation conversation({});
  char piece[256];
  while (const size_t size =
             platform.Read(*stream, absl::MakeSpan(piece)).value_or(0)) {
    conversation.Feed({piece, size}).IgnoreError();
  }
  const auto message = conversation.Next();
  if (!message.ok()) return message.status();
  if (!message->has_value()) return absl::NotFoundError("there was no answer");
  return **message;
}

absl::Status RefusalOf(Situation& s, absl::string_view bytes) {
  const absl::StatusOr<internal::Message> answer = AnswerTo(s, bytes);
  if (!answer.ok()) return answer.status();
  const auto* reject = std::get_if<internal::Reject>(&*answer);
  return reject == nullptr ? absl::OkStatus()
                           : absl::Status(reject->code, reject->reason);
}

std::string FrameOf(internal::Message message) {
  return internal::Conversation({}).Frame(std::move(message));
}

SITUATION(Listening, ALaterReleaseIsAnsweredInAVersionThatBothSpeak, "") {
  REQUIRE_OK(s.Open());
  const auto answer =
      AnswerTo(s, FrameOf(internal::Hello{.newest_version = 9}));
  REQUIRE_OK(answer.status());
  const auto* welcome = std::get_if<internal::Welcome>(&*answer);
  REQUIRE(welcome != nullptr &&
          welcome->version == internal::kNewestHandshakeVersion);
  REQUIRE_SAYS(RefusalOf(s, FrameOf(internal::Hello{.oldest_version = 8,
                                                    .newest_version = 9})),
               "versions 8 to 9");
}

SITUATION(Listening, ASenselessClientIsToldWhy, "") {
  REQUIRE_OK(s.Open());
  REQUIRE_SAYS(RefusalOf(s, "GET / HTTP/1.1\r\n"), "does not speak");
  REQUIRE_SAYS(RefusalOf(s, "FLTL\1\1\xff\xff"), "a handshake frame has more");
  REQUIRE_SAYS(RefusalOf(s, {"FLTL\x63\0\0\0", 8}), "99");
  REQUIRE_SAYS(RefusalOf(s, FrameOf(internal::Confirm())), "out of turn");
  REQUIRE(s.server().counters().handshakes_rejected.value() == 4);
  REQUIRE(s.server().HasLogged("handshake from "));
}

SITUATION(Listening, AFloodOverTheUsersChannelEndsItsHandshake, "") {
  REQUIRE_OK(s.Open());
  s.server().Do([&](Context& context) {
    s.to_client = context.ConnectOver({.send = [](absl::string_view) {}})
                      .value_or(Endpoint());
    REQUIRE_SAYS(
        context.DeliverHandshake(s.to_client.id(), std::string(1 << 20, 'F')),
        "out of turn");
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, kPrompt));
  REQUIRE_SAYS(s.to_client.info().status, "out of turn");
}

SITUATION(Listening, SilentSlowAndSenselessClientsDoNotHoldItUp, "") {
  s.options.connections.max_pending_handshakes = 4;
  REQUIRE_OK(s.Open());
  const Counter& pending = s.server().counters().live_handshakes;
  for (int i = 0; i < 12; ++i) {
    const char* const kFirstBytes[] = {"", "FLT", "GET / HTTP/1.1\r\n"};
    REQUIRE_OK(s.OpenStream(kFirstBytes[i % 3]).status());
    REQUIRE(pending.value() <= 4);
  }
  REQUIRE(s.server().LiveObjects(sim::ObjectKind::kQp) == 0);
  const absl::Duration start = s.world.now();
  REQUIRE_OK(s.Connect());
  REQUIRE(s.world.now() - start < absl::Milliseconds(500));
  s.world.RunFor(absl::Seconds(5));
  REQUIRE(pending.value() == 0);
}

SITUATION(Listening, WithNoDescriptorLeftTheOldestClientMakesRoom,
          "full: point name=accept after=500ms nth=1 -> fail\n"
          "point host=server name=watch after=full nth=1 -> fail") {
  REQUIRE_OK(s.Open());
  REQUIRE_OK(s.OpenStream("").status());
  s.world.RunFor(absl::Seconds(1));
  REQUIRE_OK(s.Connect());
  REQUIRE(s.world.now() < absl::Milliseconds(1100));
  REQUIRE(s.server().counters().live_handshakes.value() == 0);
}

SITUATION(Listening, OnASecondAddressKeepsTheCallback, "") {
  REQUIRE_OK(s.Open());
  s.server().Do([&](Context& context) {
    REQUIRE_OK(context.Listen("server:7001").status());
  });
  REQUIRE_OK(s.Connect());
}

}  // namespace
}  // namespace faultline::matrices
