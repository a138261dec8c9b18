#include "tests/matrices/harness.h"

#include <cerrno>
#include <utility>

#include "gtest/gtest.h"
#include "tests/matrices/node.h"
#include "verbs_sim/device/fabric.h"

namespace faultline::matrices {
namespace {

using scenarios::Party;

constexpr absl::string_view kServerAddress = "server:7000";

Party& MakeParty(sim::Host& host, faults::Cell& cell, ContextOptions options,
                 Teardown teardown) {
  return cell.Make<Party>(
      teardown == Teardown::kContexts ? cell.FallibleBackend(host)
                                      : host.backend(),
      std::move(options), [&host](ConstBuffer memory) {
        const sim::Reach reach = host.world().fabric().Reachable(
            host.id(), memory.data(), memory.size());
        return reach.posted + reach.remote;
      });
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
  const auto add = [&](absl::string_view name, const ContextOptions& options,
                       bool (Party::*join)(absl::string_view),
                       void (*role)(Party&)) -> Party& {
    Party& party = MakeParty(world.host(name), cell,
                             OptionsFor(scenario, options), teardown);
    world.Run(name, [=, &party, &cell](sim::Host&) {
      (party.*join)(kServerAddress);
      Play(role, party);
      if (teardown == Teardown::kContexts) party.Note(party.Close());
      cell.Ok(party.status());
    });
    cell.AfterFaults(name, [=, &party](sim::Host& host) {
      // A port's GIDs, for one, return a while after the port.
      host.platform().Sleep(absl::Seconds(2));
      (party.*join)(kServerAddress);
      Play(ExchangeAfresh, party);
      EXPECT_EQ(party.status(), absl::OkStatus()) << "with no faults left";
      EXPECT_EQ(party.Close(), absl::OkStatus()) << "with no faults left";
    });
    return party;
  };
  Party& server = add("server", setup.server, &Party::Accept, scenario.server);
  Party& client = add("client", setup.client, &Party::Connect, scenario.client);
  world.AtEnd([&client, &server] { ExpectConsistentOutcomes(client, server); });
}

}  // namespace faultline::matrices
