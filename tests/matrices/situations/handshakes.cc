// Handshakes whose offer is changed on its way.
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>

#include "tests/matrices/situations/situation.h"
#include "transport/device/retired_identities.h"
#include "transport/handshake/conversation.h"

namespace faultline::matrices {
namespace {

using OfferEdit = std::function<void(internal::Offer&)>;

std::string Edited(absl::string_view frame, const OfferEdit& edit) {
  internal::Conversation conversation({});
  conversation.Feed(frame).IgnoreError();
  internal::Message message = conversation.Next().value().value();
  if (auto* offer = std::get_if<internal::Offer>(&message)) edit(*offer);
  return conversation.Frame(std::move(message));
}

// Starts a handshake between `to_server` and `to_client`.
void CarryWithEdit(Situation& s, const OfferEdit& edit) {
  const auto deliver = [](Node& node, const Endpoint& end, std::string bytes) {
    node.Start([&end, bytes = std::move(bytes)](Context& context) {
      context.DeliverHandshake(end.id(), bytes).IgnoreError();
    });
  };
  const auto back = [&s, deliver](absl::string_view bytes) {
    deliver(s.client(), s.to_server, std::string(bytes));
  };
  const auto forth = [&s, deliver, edit](absl::string_view bytes) {
    deliver(s.server(), s.to_client, Edited(bytes, edit));
  };
  s.server().Do([&](Context& context) {
    s.to_client = context.ConnectOver({.send = back}).value_or(Endpoint());
  });
  s.client().Do([&](Context& context) {
    s.to_server = context.ConnectOver({.initiator = true, .send = forth})
                      .value_or(Endpoint());
  });
  s.world.RunFor(kPrompt);
  // Nothing may be delivered once the contexts close.
  s.client().HangUp(s.to_server).IgnoreError();
  s.server().HangUp(s.to_client).IgnoreError();
}

SITUATION(Handshake, APeerThatNamesNoPkeyIsMetAtIndex0,
          "set link_layer=infiniband\n"
          "set host=server pkey0=0x7fff pkey1=0x8001") {
  REQUIRE_OK(s.Open());
  CarryWithEdit(s, [](internal::Offer& offer) { offer.side.address.pkey = 0; });
  REQUIRE(s.to_server.info().generation == 1);
  REQUIRE_OK(s.to_server.info().status);
}

SITUATION(Handshake, SenselessParametersAreRefused, "") {
  REQUIRE_OK(s.Open());
  CarryWithEdit(s, [](internal::Offer& offer) { offer.side.parameters = "?"; });
  REQUIRE(s.to_client.info().generation == 0);
  REQUIRE_SAYS(s.to_client.info().status, "parameters");
}

// Uses 400 PSNs each way and closes. The server's next QP has the same number,
// and is offered a PSN `retired` after each start, then one `free` after it.
void ExpectTheFreePsnToBeChosen(Situation& s, uint32_t retired, uint32_t free) {
  s.options.data.lanes = {
      {.send_depth = 8, .receive_depth = 4, .buffer_bytes = 256}};
  REQUIRE_OK(s.Connect());
  const Buffer data = s.NewBuffer(size_t{400} * 1024);
  Result& sent = s.NewResult();
  Result& returned = s.NewResult();
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Send(1, data, sent.callback()));
    REQUIRE_OK(
        s.to_server.Receive(2, s.NewBuffer(data.size()), returned.callback())
            .status());
  });
  s.server().Do([&](Context&) {
    const Buffer copy = s.NewBuffer(data.size());
    REQUIRE_OK(
        s.to_client.ReceiveAndWait(1, copy, {.timeout = kPrompt}).status);
    REQUIRE_OK(s.to_client.SendAndWait(2, copy, {.timeout = kPrompt}).status);
  });
  REQUIRE_OK(s.client().HangUp(s.to_server));
  REQUIRE(s.Within(absl::Milliseconds(100),
                   [&] { return s.server().HasNoConnection(); }));

  const auto& moves = s.witness.moves("server");
  REQUIRE(moves.size() == 2);
  const auto after = [in = moves[0].attr.rq_psn,
                      out = moves[1].attr.sq_psn](uint32_t distance) {
    return internal::PsnPair{(in + distance) & internal::kPsnMask,
                             (out + distance) & internal::kPsnMask};
  };
  CarryWithEdit(s, [=](internal::Offer& offer) {
    offer.lanes[0].psns[0] = after(retired);
    offer.lanes[0].psns[1] = after(free);
  });
  REQUIRE(moves.size() == 4 && moves[2].qp_number == moves[0].qp_number);
  REQUIRE(moves[2].attr.rq_psn == after(free).from_dialer);
  REQUIRE(moves[3].attr.sq_psn == after(free).from_acceptor);
}

SITUATION(Handshake, AfterAGoodbyeOnlyThePsnsThatWereUsedAreRetired, "") {
  ExpectTheFreePsnToBeChosen(s, /*retired=*/390, /*free=*/1000);
}

SITUATION(Handshake, AQpThatCannotBeQueriedRetiresAWholeWindow,
          "query_qp host=server -> EIO") {
  ExpectTheFreePsnToBeChosen(s, /*retired=*/4000, /*free=*/4400);
}

}  // namespace
}  // namespace faultline::matrices
