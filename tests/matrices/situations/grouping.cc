// Groups that cannot form, or that lose a rank.
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/matrices/situations/situation.h"
#include "transport/group.h"

namespace faultline::matrices {
namespace {

using Role = std::function<void(Context&, const GroupOptions&)>;

// Gives each rank its role, and waits for them all. A null role is absent.
void PlayRanks(Situation& s, const std::vector<Role>& roles) {
  const auto size = static_cast<int>(roles.size());
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE_OK(s.node(absl::StrCat("rank", rank)).Open());
  }
  int playing = 0;
  for (int rank = 0; rank < size; ++rank) {
    if (!roles[rank]) continue;
    ++playing;
    s.node(absl::StrCat("rank", rank)).Start([&, rank](Context& context) {
      context.StopListening();
      roles[rank](context, {.rank = rank,
                            .size = size,
                            .root_address = "rank0:7471",
                            .timeout = absl::Seconds(1)});
      --playing;
    });
  }
  s.world.Await([&] { return playing == 0; }, "the ranks to end");
}

Role Joined(Situation& s, std::function<void(Group&)> then) {
  return [&s, then = std::move(then)](Context& context, const auto& options) {
    absl::StatusOr<Group> group = Group::Join(context, options);
    REQUIRE_OK(group.status());
    then(*group);
  };
}

Role FailsToJoin(Situation& s, const char* words) {
  return [&s, words](Context& context, const GroupOptions& options) {
    REQUIRE_SAYS(Group::Join(context, options).status(), words);
  };
}

Role FailsToGather(Situation& s, const char* words) {
  return Joined(s, [&s, words](Group& group) {
    const absl::Status first = group.AllGather("mine").status();
    REQUIRE_SAYS(first, words);
    const absl::Duration start = s.world.now();
    REQUIRE(group.Barrier() == first);
    REQUIRE(group.AllGather("again").status() == first);
    REQUIRE(group.RunUntil([] { return true; }, "nothing") == first);
    REQUIRE(group.Fail(0, absl::InternalError("a later cause")) == first);
    REQUIRE(s.world.now() == start);
  });
}

// As a group would, but with any bytes.
void SendPrivately(Endpoint to, uint64_t tag, const std::string& bytes) {
  to.SendAndWait(tag, bytes,
                 {.timeout = absl::Seconds(1),
                  .matching_context = kReservedMatchingContext});
}

SITUATION(Grouping, AnAbsentRankIsNamedByAll, "") {
  PlayRanks(
      s, {FailsToJoin(s, "rank 2 is lost: no connection to rank 0"),
          FailsToJoin(s, "rank 2 is lost: no connection to rank 0"), nullptr});
}

SITUATION(Grouping, ARankThatCannotResolveOrListenSaysSo,
          "point host=rank0 name=listen nth=2 -> fail\n"
          "point host=rank1 name=resolve -> fail") {
  PlayRanks(
      s, {FailsToJoin(s, "listen: failed"), FailsToJoin(s, "resolve: failed")});
}

SITUATION(Grouping, ARankThatLeavesIsNamedByAll, "") {
  const Role leaves = Joined(s, [&](Group& group) {
    s.world.RunFor(kPrompt);
    group.endpoint(0).Close();
  });
  PlayRanks(s, {FailsToGather(s, "rank 2 is lost: it has left"),
                FailsToGather(s, "rank 2 is lost: it has left"), leaves});
}

SITUATION(Grouping, ASilentRankIsNamed, "") {
  const Role silent = Joined(s, [](Group&) {});
  PlayRanks(s, {FailsToGather(s, "rank 1 is lost: the wait ran out"), silent});
}

SITUATION(Grouping, AWaitThatRunsOutSaysWhatFor, "") {
  PlayRanks(s, {Joined(s, [&](Group& group) {
              REQUIRE_SAYS(group.RunUntil([] { return false; }, "the moon"),
                           "rank 0 gave up waiting for the moon");
              REQUIRE_SAYS(group.AllGather("").status(), "the moon");
            })});
}

SITUATION(Grouping, ASenselessListOfAddressesIsBlamedOnTheRoot, "") {
  const Role root = [&](Context& context, const GroupOptions& options) {
    const auto accept = [&](Endpoint peer) { s.to_client = std::move(peer); };
    REQUIRE_OK(context.Listen(options.root_address, accept).status());
    REQUIRE_OK(context.RunUntil(
        [&] { return s.to_client.id() != EndpointId{}; }, options.timeout));
    SendPrivately(s.to_client, 1, "nonsense");
  };
  PlayRanks(s, {root, FailsToJoin(s, "rank 0 is lost: it sent something")});
}

SITUATION(Grouping, ASenselessAllGatherIsBlamedOnTheRoot, "") {
  const Role root = Joined(
      s, [](Group& group) { SendPrivately(group.endpoint(1), 1, "nonsense"); });
  PlayRanks(s, {root, FailsToGather(s, "rank 0 is lost: it sent something")});
}

SITUATION(Grouping, ANoticeThatCannotBeReadStillFailsTheGroup, "") {
  const Role root = Joined(s, [&](Group& group) {
    s.world.RunFor(kPrompt);
    SendPrivately(group.endpoint(1), 2, std::string(2000, 'x'));
  });
  PlayRanks(s, {root, FailsToGather(s, "its reason is lost")});
}

SITUATION(Grouping, AMessageThatCannotBeTakenFailsBothEnds,
          "reg_mr host=rank0 after=500ms -> ENOMEM") {
  const Role gathers = Joined(s, [&](Group& group) {
    s.world.RunUntil(absl::Milliseconds(500));
    REQUIRE_SAYS(group.AllGather(std::string(3000, 'x')).status(), "is lost");
  });
  PlayRanks(s, {gathers, gathers});
}

SITUATION(Grouping, AMessageThatCannotBeSentIsNamedAtOnce,
          "reg_mr host=rank1 after=500ms -> ENOMEM") {
  const Role gathers = Joined(s, [&](Group& group) {
    s.world.RunUntil(absl::Milliseconds(500));
    REQUIRE_SAYS(group.AllGather(std::string(3000, 'x')).status(),
                 "ibv_reg_mr");
  });
  PlayRanks(s, {gathers, gathers});
}

SITUATION(Grouping, ARankThatIsStillDiallingHearsOfTheFailure,
          "point host=rank1 name=accept -> fail") {
  const Role patient = [&](Context& context, GroupOptions options) {
    options.timeout = absl::Seconds(30);
    REQUIRE_SAYS(Group::Join(context, options).status(), "rank ");
    REQUIRE(s.world.now() < absl::Seconds(3));
  };
  PlayRanks(s, {FailsToJoin(s, "rank "), FailsToJoin(s, "rank "), patient});
}

SITUATION(Grouping, StrangersAreTurnedAway, "") {
  const Role of_another_group = [&](Context& context, GroupOptions options) {
    context.ConnectAndWait(options.root_address, {.greeting = "hello"})
        .IgnoreError();
    options.size = 5;
    REQUIRE(!Group::Join(context, options).ok());
    options.rank = 5;
    REQUIRE_SAYS(Group::Join(context, options).status(), "rank 5 of 5: size");
  };
  PlayRanks(s, {FailsToJoin(s, "said that it is rank 1 of 5, and was turned"),
                of_another_group});
}

SITUATION(Grouping, ARankThatConnectsJustTooLateIsClosed,
          "modify_qp host=rank0 to=RTR nth=1 -> delay 1500ms") {
  const Role late = [&](Context& context, GroupOptions options) {
    options.timeout = absl::Seconds(30);
    REQUIRE_SAYS(Group::Join(context, options).status(), "rank 0 is lost");
    REQUIRE(s.world.now() < absl::Seconds(2));
  };
  PlayRanks(s, {FailsToJoin(s, "rank 1 is lost"), late});
}

}  // namespace
}  // namespace faultline::matrices
