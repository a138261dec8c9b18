// Operations that are refused, and the results of those that fail.
#include <cstdint>
#include <memory>
#include <utility>

#include "tests/matrices/situations/situation.h"
#include "tests/scenarios/scenarios.h"

namespace faultline::matrices {
namespace {

void Unheard(const Completion&) {}

SITUATION(Operating, BadArgumentsAreRefusedAndHarmNothing, "") {
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(1000);
  const Region& local = s.Register(s.client(), 1000, {.read_only = true});
  s.client().Do([&](Context& context) {
    Endpoint& peer = s.to_server;
    const Buffer overrun = local.Slice(999, 2);
    const ConstBuffer pieces[] = {overrun};
    const Buffer plain = s.NewBuffer(1000);
    REQUIRE_SAYS(context.Register(nullptr, 8).status(), "needs an address");
    REQUIRE_SAYS(context.Register(plain.data(), SIZE_MAX).status(),
                 "runs past");
    REQUIRE_SAYS(context
                     .Register(plain.data(), 8,
                               {.remote_write = true, .read_only = true})
                     .status(),
                 "read_only excludes");
    REQUIRE_SAYS(context.Register(plain.data(), 8, {.dmabuf_fd = 3}).status(),
                 "dmabuf_fd needs");
    REQUIRE_SAYS(local.Key().status(), "has no key");
    REQUIRE_SAYS(peer.FetchAdd(key, 0, 1, nullptr), "needs a callback");
    REQUIRE_SAYS(context.self().SendActive(99, {}, Unheard), "has no handler");
    REQUIRE_SAYS(peer.Put(plain, key, 1, Unheard), "overrun the remote");
    REQUIRE_SAYS(peer.Put(overrun, key, 0, Unheard), "overruns its region");
    REQUIRE_SAYS(peer.PutAndNotify(overrun, key, 0, 1, Unheard), "overruns");
    REQUIRE_SAYS(peer.SendGather(1, pieces, Unheard), "overruns");
    REQUIRE_SAYS(peer.SendActive(1, overrun, Unheard), "overruns");
    REQUIRE_SAYS(context.self().SendGather(1, pieces, Unheard), "overruns");
    REQUIRE_SAYS(context.self().SendActive(1, overrun, Unheard), "overruns");
    REQUIRE_SAYS(peer.Receive(1, local.All(), Unheard).status(), "read_only");
    REQUIRE_SAYS(context.ReceiveClaimed({}, plain, nullptr), "callback");
    REQUIRE_OK(context
                   .Await([&](Callback&& done) {
                     return peer.Put(plain, key, 0, std::move(done));
                   })
                   .status);
  });
}

SITUATION(Operating, WithNoMemoryToRegisterEachIsRefusedAndLosesNothing,
          "reg_mr host=client after=1s -> ENOMEM") {
  // A send buffer that a refusal did not give back would soon be missed.
  s.options.data.max_send_buffers = 2;
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(3000);
  Region& region = s.Register(s.client(), 8, {.remote_read = true});
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context& context) {
    Endpoint& peer = s.to_server;
    const Buffer large = s.NewBuffer(3000);
    const ConstBuffer pieces[] = {large, large};
    region.Revoke(nullptr);
    for (const absl::Status& status :
         {context.Register(large.data(), 8).status(), region.Key().status(),
          peer.Send(1, large, Unheard), peer.SendGather(1, pieces, Unheard),
          peer.Put(large, key, 0, Unheard), peer.Get(large, key, 0, Unheard),
          peer.PutAndNotify(large, key, 0, 1, Unheard)}) {
      REQUIRE_SAYS(status, "ibv_reg_mr failed with ENOMEM");
    }
  });
  REQUIRE_OK(s.client().Echo(s.to_server));
}

SITUATION(Operating, WithNoSendBufferLeftEachSaysTryAgain,
          "set max_inline_data=0") {
  s.options.data.max_send_buffers = 1;
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(8);
  s.client().Do([&](Context& context) {
    Endpoint& peer = s.to_server;
    const Buffer word = s.NewBuffer(8);
    const auto flush = [&](Callback&& done) {
      return peer.Flush(std::move(done));
    };
    REQUIRE_OK(context.Await(flush).status);
    // The one that is shared, and the connection's own two.
    for (int i = 0; i < 3; ++i) REQUIRE_OK(peer.Put(word, key, 0, Unheard));
    for (const absl::Status& status :
         {peer.Send(1, word, Unheard), peer.Put(word, key, 0, Unheard),
          peer.Get(word, key, 0, Unheard), peer.Add(key, 0, 1, Unheard),
          peer.PutAndNotify(word, key, 0, 1, Unheard), peer.Signal(1, Unheard),
          peer.Send(1, word, Unheard, {.synchronous = true})}) {
      REQUIRE(IsTryAgain(status));
    }
  });
  REQUIRE_OK(s.client().Echo(s.to_server));
}

SITUATION(Operating, AtomicsAreRefusedIfEitherDeviceLacksThem,
          "set host=server atomics=off") {
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(8);
  s.client().Do([&](Context&) {
    REQUIRE_SAYS(s.to_server.Add(key, 0, 1, Unheard), "has no atomics");
  });
}

SITUATION(Operating, ARegionNeedsOnlyTheDeviceThatIsUsed,
          "set devices=2\nreg_mr host=client dev=sim0 after=1s -> ENOMEM\n"
          "reg_mr host=server dev=sim1 after=1s -> ENOMEM") {
  REQUIRE_OK(s.Open());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context& context) {
    REQUIRE_SAYS(context.Register(s.NewBuffer(8).data(), 8).status(),
                 "8 bytes on sim0");
  });
  REQUIRE(s.client().LiveObjects(sim::ObjectKind::kMr) == 0);
  s.OfferMemory(8);
  REQUIRE(s.server().LiveObjects(sim::ObjectKind::kMr) == 1);
  REQUIRE(s.server().HasLogged("not on every device"));
}

SITUATION(Operating, ARegionThatIsDroppedLetsGoOfItsMemory, "") {
  REQUIRE_OK(s.Open());
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> memory = owner;
  Region& region = s.Register(s.client(), 8, {.owner = std::move(owner)});
  s.client().Do([&](Context&) { const Region dropped = std::move(region); });
  REQUIRE(s.Within(kPrompt, [&] { return memory.expired(); }));
}

void ExpectAPayloadToFailItsConnection(Situation& s, bool to_a_region) {
  REQUIRE_OK(s.Connect());
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> memory = owner;
  Region& inbox = s.Register(s.server(), 3000, {.owner = std::move(owner)});
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Send(1, Buffer(s.NewBuffer(3000)), Unheard));
  });
  s.server().Do([&](Context&) {
    const Completion result = s.to_client.ReceiveAndWait(
        1, to_a_region ? inbox.All() : s.NewBuffer(3000),
        {.timeout = absl::Seconds(1)});
    REQUIRE_SAYS(result.status, "ibv_reg_mr failed");
    inbox = {};
  });
  REQUIRE(s.Reaches(s.to_client, EndpointState::kFailed, kPrompt));
  REQUIRE(s.Within(kPrompt, [&] { return memory.expired(); }));
}

SITUATION(Operating, APayloadForWhichThereIsNoKeyFailsItsConnection,
          "reg_mr host=server after=1s -> ENOMEM") {
  ExpectAPayloadToFailItsConnection(s, /*to_a_region=*/true);
}

SITUATION(Operating, APayloadWhoseBufferCannotBePostedFailsItsConnection,
          "reg_mr host=server after=1s -> ENOMEM") {
  s.options = scenarios::FiveLanes().server;
  ExpectAPayloadToFailItsConnection(s, /*to_a_region=*/false);
}

SITUATION(Operating, OnlyWhatMayHaveTakenEffectIsUnknown,
          "packet host=client after=1s -> drop") {
  REQUIRE_OK(s.Connect());
  const RemoteKey key = s.OfferMemory(8);
  s.world.RunUntil(absl::Seconds(1));
  Result& put = s.NewResult();
  Result& get = s.NewResult();
  s.client().Do([&](Context&) {
    const Buffer word = s.NewBuffer(8);
    REQUIRE_OK(s.to_server.Put(word, key, 0, put.callback()));
    REQUIRE_OK(s.to_server.Get(word, key, 0, get.callback()));
  });
  REQUIRE(s.Comes(put, absl::Seconds(2)) && put->outcome == Outcome::kUnknown);
  REQUIRE_SAYS(put->status, "RETRY_EXC_ERR");
  REQUIRE(s.Comes(get) && get->outcome == Outcome::kFailed);
  // Nothing was injected, so nothing is lost unsaid.
  s.client().Do([&](Context& context) {
    REQUIRE_OK(context
                   .Await([&](Callback&& done) {
                     return context.Flush(std::move(done));
                   })
                   .status);
  });
}

SITUATION(Operating, APutThatThePeerRefusesHasFailed, "") {
  REQUIRE_OK(s.Connect());
  Region& region = s.Register(s.server(), 8, {.remote_write = true});
  RemoteKey key;
  s.server().Do([&](Context&) {
    key = region.Key().value_or(key);
    region = {};
  });
  s.world.RunFor(kPrompt);
  Result& put = s.NewResult();
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Put(Buffer(s.NewBuffer(8)), key, 0, put.callback()));
  });
  REQUIRE(s.Comes(put) && absl::IsPermissionDenied(put->status));
  REQUIRE(put->outcome == Outcome::kFailed);
}

void ExpectAFlushToReportALoss(Situation& s, size_t size) {
  REQUIRE_OK(s.Connect());
  s.world.RunUntil(absl::Seconds(1));
  s.client().Do([&](Context&) {
    REQUIRE_OK(s.to_server.Send(1, Buffer(s.NewBuffer(size)), nullptr));
  });
  REQUIRE(s.Reaches(s.to_server, EndpointState::kFailed));
  s.client().Do([&](Context& context) {
    const auto flush = [&](Callback&& done) {
      return context.Flush(std::move(done));
    };
    const Completion first = context.Await(flush);
    REQUIRE_SAYS(first.status, "may have been lost");
    REQUIRE(first.outcome == Outcome::kUnknown);
    REQUIRE_OK(context.Await(flush).status);
  });
}

SITUATION(Operating, AFlushReportsAnInlineSendThatMayBeLost,
          "packet host=client after=1s -> drop") {
  ExpectAFlushToReportALoss(s, 4);
}

SITUATION(Operating, AFlushReportsACopiedSendThatWasNeverPosted,
          "post_send host=client after=1s -> EINVAL") {
  ExpectAFlushToReportALoss(s, 200);
}

SITUATION(Operating, AFlushReportsAnInjectedSendThatWasOnlyOffered,
          "packet host=client after=1s -> drop") {
  s.options.data.receive_into_device_memory = true;
  ExpectAFlushToReportALoss(s, 4);
}

SITUATION(Operating, AFailureEndsReceivesAndOffersButKeepsWholeMessages, "") {
  s.options.connections.reconnect_timeout = absl::Seconds(10);
  REQUIRE_OK(s.Connect());
  s.server().Do([&](Context&) {
    REQUIRE_OK(s.to_client.Send(1, {}, nullptr));
    REQUIRE_OK(s.to_client.Send(2, Buffer(s.NewBuffer(3000)), Unheard));
  });
  Result& named = s.NewResult();
  Result& anybody = s.NewResult();
  s.client().Do([&](Context& context) {
    REQUIRE_OK(s.to_server.Receive(3, {}, named.callback()).status());
    REQUIRE_OK(context.Receive(4, {}, anybody.callback()).status());
  });
  s.world.RunFor(kPrompt);
  REQUIRE_OK(s.BreakByPartition());
  REQUIRE(s.Comes(named) && !named->status.ok());
  REQUIRE(!anybody.has_value());
  s.client().Do([&](Context& context) {
    REQUIRE(context.Probe(1).has_value() && !context.Probe(2));
  });
}

SITUATION(Operating, CreditsThatWereWithheldComeBackAtOnce, "") {
  s.options.data.max_unexpected_bytes = 128;
  REQUIRE_OK(s.Connect());
  int sent = 0;
  const auto flood = [&](Context& context) {
    context
        .RunUntil(
            [&] {
              while (s.to_server.Send(1, {}, nullptr).ok()) ++sent;
              return sent > 100;
            },
            kPrompt)
        .IgnoreError();
  };
  s.client().Do(flood);
  const int at_first = sent;
  REQUIRE(at_first <= 5);
  s.server().Do([&](Context&) {
    for (int i = 0; i < at_first; ++i) {
      REQUIRE_OK(
          s.to_client.ReceiveAndWait(1, {}, {.timeout = kPrompt}).status);
    }
  });
  s.client().Do(flood);
  REQUIRE(sent >= at_first + 4);
}

}  // namespace
}  // namespace faultline::matrices
