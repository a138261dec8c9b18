#include "faults/testing/cell.h"

#include <functional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/flags/command_line.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/search/signature.h"
#include "faults/testing/matrix_flags.h"
#include "faults/testing/matrix_subject.h"
#include "gtest/gtest.h"

namespace faultline::faults {
namespace {

using Scenario = std::function<void(sim::World&, Cell&)>;

// The first line of the first finding, or else the outcome.
std::string OutcomeOf(absl::string_view plan, Scenario scenario) {
  const Matrix matrix = {.scenario = std::move(scenario)};
  const RunResult result =
      MatrixSubject::Create(matrix, {.rules_must_fire = true})
          ->Run(ParsePlan(plan).value(), {})
          .value();
  if (result.findings.empty()) {
    return result.clean_failure.empty() ? "recovered" : "failed cleanly";
  }
  const sim::Finding& first = result.findings.front();
  return absl::StrCat(sim::FindingKindName(first.kind), ": ",
                      first.message.substr(0, first.message.find('\n')));
}

ibv_context* OpenFirstDevice(Verbs& verbs) {
  ibv_device** devices = verbs.GetDeviceList(nullptr);
  ibv_context* context = verbs.OpenDevice(devices[0]);
  verbs.FreeDeviceList(devices);
  return context;
}

TEST(Cell, AFailedCheckIsAnInvariantFindingWithItsPlace) {
  const std::string outcome = OutcomeOf("", [](sim::World& world, Cell&) {
    world.Run("a", [](sim::Host&) { ASSERT_EQ(1, 2); });
  });
  EXPECT_TRUE(absl::StartsWith(outcome, "invariant: ")) << outcome;
  EXPECT_TRUE(absl::StrContains(outcome, "cell_test.cc:")) << outcome;
}

TEST(Cell, FailingCleanlyNeedsAFaultThatCannotBeRiddenOut) {
  const Scenario gives_up = [](sim::World& world, Cell& cell) {
    cell.MustRecoverFrom(
        [](const Rule& rule) { return rule.select.name == "mild"; });
    world.Run("a", [&](sim::Host&) {
      FaultPoint("mild");
      FaultPoint("harsh");
      cell.Ok(absl::UnavailableError("no"));
    });
  };
  EXPECT_EQ(OutcomeOf("", gives_up),
            "invariant: the job failed with no fault to blame");
  EXPECT_EQ(OutcomeOf("point name=harsh -> pass", gives_up),
            "invariant: the job failed with no fault to blame");
  EXPECT_EQ(OutcomeOf("point name=mild -> fail", gives_up),
            "invariant: the job failed under faults that it must recover from");
  EXPECT_EQ(
      OutcomeOf("point name=mild -> fail\npoint name=harsh -> fail", gives_up),
      "failed cleanly");
  EXPECT_EQ(OutcomeOf("set memlock=0", gives_up), "failed cleanly");
}

std::string SignatureIn(const std::function<void(Cell&)>& body) {
  const Matrix matrix = {
      .scenario = [&](sim::World&, Cell& cell) { body(cell); }};
  return SignatureOf(MatrixSubject::Create(matrix)->Run({}, {})->findings);
}

TEST(Cell, ChecksAreToldApartByLineAndOtherTextByItsWords) {
  const auto one_line = [](const char* text) {
    return SignatureIn([=](Cell&) { ADD_FAILURE() << text; });
  };
  EXPECT_EQ(one_line("red"), one_line("blue"));
  EXPECT_NE(one_line("red"),
            SignatureIn([](Cell&) { ADD_FAILURE() << "red"; }));
  for (const auto say :
       {+[](Cell& cell, const char* text) { cell.FailedCleanly(text); },
        +[](Cell& cell, const char* text) {
          cell.Invariant(text, [] { return false; });
        }}) {
    const auto of = [=](const char* text) {
      return SignatureIn([=](Cell& cell) { say(cell, text); });
    };
    EXPECT_EQ(of("a/qp1 lost 3"), of("b/qp2 lost 70"));
    EXPECT_NE(of("a/qp1 lost 3"), of("a/qp1 repeated 3"));
  }
}

TEST(Cell, KnowsWhichFaultsHaveFired) {
  EXPECT_EQ(OutcomeOf("point name=p -> fail",
                      [](sim::World& world, Cell& cell) {
                        world.Run("a", [&](sim::Host&) {
                          EXPECT_EQ(Cell::Current(), &cell);
                          EXPECT_TRUE(cell.Fired().empty());
                          EXPECT_TRUE(FaultPoint("p"));
                          ASSERT_EQ(cell.Fired().size(), 1);
                          EXPECT_EQ(FormatRule(*cell.Fired()[0]),
                                    "point name=p -> fail");
                        });
                      }),
            "recovered");
  EXPECT_EQ(Cell::Current(), nullptr);
  EXPECT_FALSE(FaultPoint("p"));
}

TEST(Cell, AnInvariantIsCheckedBetweenVerbs) {
  EXPECT_EQ(OutcomeOf("",
                      [](sim::World& world, Cell& cell) {
                        int& balance = cell.Make<int>(0);
                        cell.Invariant("balanced",
                                       [&] { return balance == 0; });
                        world.Run("a", [&](sim::Host& host) {
                          ++balance;
                          host.verbs().ForkInit();
                          --balance;
                        });
                      }),
            "invariant: \"balanced\" does not hold");
}

// Its first try at freeing a PD is refused for good.
Scenario KeepsAPd(bool reclaims, bool has_after_faults) {
  return [=](sim::World& world, Cell& cell) {
    ibv_pd*& pd = cell.Make<ibv_pd*>();
    world.Run("a", [&](sim::Host& host) {
      pd = host.verbs().AllocPd(OpenFirstDevice(host.verbs()));
      EXPECT_EQ(host.verbs().DeallocPd(pd), EBUSY);
    });
    if (!has_after_faults) return;
    cell.AfterFaults("a", [&pd, reclaims](sim::Host& host) {
      if (!reclaims) return;
      ibv_context* context = pd->context;
      EXPECT_EQ(host.verbs().DeallocPd(pd), 0);
      EXPECT_EQ(host.verbs().CloseDevice(context), 0);
    });
  };
}

TEST(Cell, OnceFaultsStopEverythingMustBeReclaimed) {
  constexpr absl::string_view kPlan = "dealloc_pd nth=1+ -> EBUSY";
  EXPECT_EQ(OutcomeOf(kPlan, KeepsAPd(false, false)), "recovered");
  EXPECT_EQ(OutcomeOf(kPlan, KeepsAPd(true, true)), "recovered");
  EXPECT_TRUE(
      absl::StartsWith(OutcomeOf(kPlan, KeepsAPd(false, true)), "leak: "));
}

TEST(Cell, AFallibleBackendRunsOutOfDescriptors) {
  EXPECT_EQ(OutcomeOf("point name=create_alarm nth=2 -> fail",
                      [](sim::World& world, Cell& cell) {
                        world.Run("a", [&](sim::Host& host) {
                          Platform& platform =
                              *cell.FallibleBackend(host).platform;
                          platform.Close(platform.CreateAlarm().value());
                          cell.Ok(platform.CreateAlarm().status());
                        });
                      }),
            "failed cleanly");
}

TEST(Cell, AChosenRuleMustFire) {
  EXPECT_TRUE(absl::StartsWith(
      OutcomeOf("reg_mr -> ENOMEM", [](sim::World&, Cell&) {}), "invariant: "));
}

TEST(MatrixFlags, AUsersFlagsReplaceThoseOfTheBuildRule) {
  MatrixFlags flags;
  ASSERT_TRUE(ParseCommandLine(flags.MakeUsage(),
                               {"--default_seeds=5", "--profiles=strict,rxe",
                                "--regression=a", "--profiles=mlx5", "--seeds",
                                "7", "--regression=b"})
                  .ok());
  EXPECT_EQ(flags.profiles, std::vector<std::string>{"mlx5"});
  EXPECT_EQ(flags.regressions, (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(flags.defaults.seeds, 5);
  EXPECT_EQ(flags.overrides.seeds, 7);
  EXPECT_FALSE(flags.replays());
}

}  // namespace
}  // namespace faultline::faults
