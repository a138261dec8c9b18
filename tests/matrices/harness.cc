#include "tests/matrices/harness.h"

#include <algorithm>
#include <cerrno>

#include "gtest/gtest.h"
#include "tests/matrices/node.h"
#include "tests/matrices/witness.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::matrices {
namespace {

using scenarios::Party;

constexpr absl::string_view kServerAddress = "server:7000";

Party::Oracle OracleOf(sim::Host& host, sim::Host& other, Party* const& peer) {
  sim::Fabric& fabric = FabricOf(host.world());
  return {.reach =
              [&](ConstBuffer memory) {
                const sim::Reach reach =
                    fabric.Reachable(host.id(), memory.data(), memory.size());
                return reach.posted + reach.remote;
              },
          .peer_is_undead =
              [&] {
                const auto objects = fabric.LiveObjects(other.id());
                return peer->peer().info().state >= EndpointState::kClosed &&
                       std::any_of(objects.begin(), objects.end(),
                                   [](auto& object) {
                                     return object.kind == sim::ObjectKind::kQp;
                                   });
              }};
}

// More messages than a window, so that lost receives or credits would show.
void ExchangeAfresh(Party& party) {
  for (uint64_t tag = 1000; tag < 1006; ++tag) {
    party.Receive(tag, 200);
    party.Send(tag, 200);
  }
  party.AllDone();
  party.Meet();
}

// Gives `party` its tasks: `role` under faults, and a fresh exchange after
// them.
void Direct(sim::Host& host, faults::Cell& cell, Witness& witness, Party& party,
            bool (Party::*join)(absl::string_view), void (*role)(Party&),
            Teardown teardown) {
  host.world().Run(host.name(), [=, &party, &witness](sim::Host& same) {
    (party.*join)(kServerAddress);
    Play(role, party);
    if (teardown == Teardown::kContexts) {
      party.Note(party.Close());
      EXPECT_TRUE(same.world().now() < 2 * kPrompt || !IsUndisturbed())
          << "something waited for a timeout, with no fault to blame";
    }
    witness.Ok(party.status());
  });
  cell.AfterFaults(host.name(), [join, &party](sim::Host& same) {
    // A port's GIDs, for one, return a while after the port.
    same.platform().Sleep(absl::Seconds(2));
    (party.*join)(kServerAddress);
    Play(ExchangeAfresh, party);
    EXPECT_EQ(party.status(), absl::OkStatus()) << "with no faults left";
    EXPECT_EQ(party.Close(), absl::OkStatus()) << "with no faults left";
  });
}

}  // namespace

bool TransportRidesOut(const faults::Rule& rule) {
  const faults::Effect& effect = rule.effect;
  const bool once = rule.schedule == faults::Schedule::Nth(rule.schedule.first);
  if (rule.where.noun == faults::Noun::kCompletion) {
    return effect.action == faults::Action::kDuplicate ||
           (effect.action == faults::Action::kDelay && once &&
            effect.delay <= absl::Milliseconds(100));
  }
  if (rule.where.noun == faults::Noun::kVerb &&
      effect.action == faults::Action::kErrno) {
    switch (rule.where.verb) {
      case Verb::kPostSend:
      case Verb::kPostRecv:
      case Verb::kPostSrqRecv:
        return once && effect.error == ENOMEM;
      case Verb::kPollCq:
        return once;
      case Verb::kReqNotifyCq:
      case Verb::kGetCqEvent:
        return true;
      default:
        break;
    }
  }
  return ControlPlaneRidesOut(rule);
}

void RunScenario(sim::World& world, faults::Cell& cell,
                 const scenarios::Scenario& scenario,
                 const scenarios::Setup& setup, Teardown teardown) {
  cell.MustRecoverFrom(TransportRidesOut);
  Witness& witness = cell.Make<Witness>(world, cell);
  sim::Host& server_host = world.host("server");
  sim::Host& client_host = world.host("client");
  Party*& server = cell.Make<Party*>();
  Party*& client = cell.Make<Party*>();
  const auto backend = [&](sim::Host& host) {
    return teardown == Teardown::kContexts ? cell.FallibleBackend(host)
                                           : host.backend();
  };
  server = &cell.Make<Party>(backend(server_host),
                             witness.Hooked(OptionsFor(scenario, setup.server)),
                             OracleOf(server_host, client_host, client));
  client = &cell.Make<Party>(backend(client_host),
                             witness.Hooked(OptionsFor(scenario, setup.client)),
                             OracleOf(client_host, server_host, server));
  Direct(server_host, cell, witness, *server, &Party::Accept, scenario.server,
         teardown);
  Direct(client_host, cell, witness, *client, &Party::Connect, scenario.client,
         teardown);
  world.AtEnd([client, server] { ExpectConsistentOutcomes(*client, *server); });
}

}  // namespace faultline::matrices
