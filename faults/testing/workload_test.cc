// Generated workloads: how they are drawn, replayed, searched and shrunk.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/report/report.h"
#include "faults/search/search.h"
#include "faults/testing/cell.h"
#include "faults/testing/matrix.h"
#include "faults/testing/matrix_subject.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace faultline::faults {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

using Body = std::function<void(sim::World&, Cell&)>;
using Numbers = std::vector<uint32_t>;

// The messages of the findings.
std::vector<std::string> Replay(absl::string_view plan, const Matrix& matrix) {
  MatrixSubject subject =
      MatrixSubject::Create(matrix, {.rules_must_fire = true}).value();
  const RunResult result =
      subject.Run(subject.Complete(ParsePlan(plan).value()), {}).value();
  std::vector<std::string> messages;
  messages.reserve(result.findings.size());
  for (const sim::Finding& finding : result.findings) {
    messages.push_back(finding.message);
  }
  return messages;
}

// Up to three digits, and then one more.
Numbers DigitsUnder(absl::string_view plan) {
  Numbers digits;
  const Body body = [&](sim::World&, Cell& cell) {
    cell.Repeat(3, [&] { digits.push_back(cell.Choose(10)); });
    digits.push_back(cell.Choose(10));
  };
  EXPECT_THAT(Replay(plan, {.scenario = body}), IsEmpty());
  return digits;
}

SearchResult SearchOf(const Matrix& matrix, SearchOptions options = {}) {
  MatrixSubject subject = MatrixSubject::Create(matrix).value();
  options.depth = 1;
  options.seeds = std::min<uint64_t>(options.seeds, 60);
  options.workers.jobs = std::max(options.workers.jobs, 1);
  return Search(subject, subject.Configure(std::move(options))).value();
}

// The plan of each failure, without its first line. Each must fail again.
std::vector<std::string> ShrunkPlans(Body body, SearchOptions options = {}) {
  const Matrix matrix = {.scenario = std::move(body)};
  std::vector<std::string> plans;
  for (const Failure& failure : SearchOf(matrix, std::move(options)).failures) {
    const std::string text = FormatPlan(failure.plan);
    plans.push_back(text.substr(text.find('\n') + 1));
    if (failure.findings.front().kind == sim::FindingKind::kCrash) continue;
    const std::vector<std::string> again = Replay(text, matrix);
    EXPECT_EQ(again.size(), failure.findings.size()) << text;
    EXPECT_THAT(again, testing::Contains(failure.findings.front().message));
  }
  return plans;
}

Body InTask(std::function<void(Cell&)> task) {
  return [task = std::move(task)](sim::World& world, Cell& cell) {
    world.Run("a", [&](sim::Host&) { task(cell); });
  };
}

TEST(Choices, ComeFromThePlanAndAreMadeLegal) {
  EXPECT_THAT(DigitsUnder("choices 1 4 1 5 0 6"), ElementsAre(4, 5, 6));
  EXPECT_THAT(DigitsUnder("seed 9\nchoices 1 4\nchoices 1"),
              ElementsAre(4, 0, 0));
  EXPECT_THAT(DigitsUnder("choices 7 99 1 2 1 3 1 4 5"),
              ElementsAre(9, 2, 3, 4));
}

TEST(Choices, ComeFromTheSeedOtherwise) {
  std::map<size_t, int> lengths;
  std::set<Numbers> workloads;
  for (int seed = 1; seed <= 200; ++seed) {
    const Numbers digits = DigitsUnder(absl::StrCat("seed ", seed));
    ++lengths[digits.size()];
    workloads.insert(digits);
  }
  EXPECT_GT(workloads.size(), 130);
  EXPECT_EQ(lengths.size(), 4);
  for (const auto& [length, runs] : lengths) EXPECT_NEAR(runs, 50, 20);
  const Numbers usual = DigitsUnder("");
  EXPECT_EQ(usual, DigitsUnder("seed 0"));
  EXPECT_EQ(usual.size(), 3);
  EXPECT_NE(usual, Numbers(3));
}

TEST(Choices, AreIndependentOfTheOrderOfTasks) {
  struct Run {
    std::string order;
    std::map<std::string, Numbers> chosen;
  };
  const auto run = [](const std::string& plan, bool chooses) {
    Run seen;
    const Body body = [&](sim::World& world, Cell& cell) {
      for (const char* name : {"a", "b", "c", "d"}) {
        world.Run(name, [&](sim::Host& host) {
          seen.order += host.name();
          if (chooses) seen.chosen[host.name()].push_back(cell.Choose(100));
        });
      }
    };
    EXPECT_THAT(Replay(plan, {.scenario = body}), IsEmpty());
    return seen;
  };
  std::set<std::string> orders;
  for (int seed = 1; seed <= 8; ++seed) {
    const std::string plan = absl::StrCat("seed ", seed, "\n");
    EXPECT_EQ(run(plan, true).order, run(plan, false).order);
    Run planned = run(plan + "choices host=a 7\nchoices host=c 8", true);
    EXPECT_THAT(planned.chosen["a"], ElementsAre(7));
    EXPECT_THAT(planned.chosen["c"], ElementsAre(8));
    orders.insert(planned.order);
  }
  EXPECT_GT(orders.size(), 1);
}

TEST(Choices, MisuseIsAFinding) {
  EXPECT_THAT(Replay("", {.scenario = InTask([](Cell& c) { c.Choose(0); })}),
              ElementsAre(HasSubstr("Choose(0)")));
  const Body endless = InTask([](Cell& cell) {
    while (cell.Choose(2) == 0) continue;
  });
  EXPECT_THAT(Replay("choices 0", {.scenario = endless}),
              ElementsAre(HasSubstr("more than 65536 choices")));
  EXPECT_THAT(
      Replay("choices host=a 1\nchoices host=b 1", {.scenario = endless}),
      ElementsAre(HasSubstr("choices for the host 'b', which called")));
}

// Fails at a 7 that follows a 3, or at the fault in a 7 that follows a 3. Kinds
// of step differ in how many choices they make.
Body ThreeThenSeven(bool needs_fault, const std::function<void()>& fail) {
  return InTask([=](Cell& cell) {
    bool armed = false;
    cell.Repeat(60, [&] {
      const uint32_t kind = cell.Choose(8);
      for (uint32_t i = 0; i < kind % 3; ++i) cell.Choose(1000);
      const bool faulted = FaultPoint("step");
      if (kind == 7 && armed && faulted == needs_fault) fail();
      armed = armed || (kind == 3 && !faulted);
    });
  });
}

void FailCheck() { ADD_FAILURE() << "planted"; }

TEST(WorkloadSearch, ShrinksABugThatNeedsNoFaultToOneReport) {
  EXPECT_THAT(ShrunkPlans(ThreeThenSeven(false, FailCheck)),
              ElementsAre("choices host=a 1 3 1 7\n"));
}

TEST(WorkloadSearch, MovesAFaultAsTheStepsBeforeItGo) {
  for (uint64_t first_seed : {1, 101, 201}) {
    EXPECT_THAT(ShrunkPlans(ThreeThenSeven(true, FailCheck),
                            {.max_singles = 0, .first_seed = first_seed}),
                ElementsAre("choices host=a 1 3 1 7\n"
                            "point host=a name=step nth=2 -> fail\n"));
  }
}

TEST(WorkloadSearch, ShrinksTheChoicesOfACellThatCrashed) {
  EXPECT_THAT(ShrunkPlans(ThreeThenSeven(false, std::abort), {.seeds = 5}),
              ElementsAre("choices host=a 1 3 1 7\n"));
  EXPECT_THAT(ShrunkPlans(ThreeThenSeven(true, std::abort), {.max_singles = 0}),
              ElementsAre("choices host=a 1 3 1 7\n"
                          "point host=a name=step nth=2 -> fail\n"));
}

TEST(WorkloadSearch, ShrinksNestedStepsAndFindsTheLeastSize) {
  EXPECT_THAT(ShrunkPlans([](sim::World&, Cell& cell) {
                cell.Repeat(8, [&] {
                  int large = 0;
                  cell.Repeat(8,
                              [&] { large += cell.Choose(1 << 20) >= 5000; });
                  if (large >= 2) FailCheck();
                });
              }),
              ElementsAre("choices 1 1 5000 1 5000\n"));
}

TEST(WorkloadSearch, KeepsLaterChoicesInPlaceWhenALoopGetsShorter) {
  EXPECT_THAT(ShrunkPlans([](sim::World&, Cell& cell) {
                for (uint32_t n = 2 + cell.Choose(7); n > 0; --n)
                  cell.Choose(9);
                cell.Repeat(9, [&] {
                  if (cell.Choose(9) == 5) FailCheck();
                });
              }),
              ElementsAre("choices 0 0 0 1 5\n"));
}

TEST(WorkloadSearch, LowersValuesThatMustStayEqual) {
  EXPECT_THAT(ShrunkPlans([](sim::World&, Cell& cell) {
                std::set<uint32_t> keys;
                cell.Repeat(30, [&] {
                  const uint32_t key = cell.Choose(40);
                  if (!keys.insert(key).second && key >= 2) FailCheck();
                });
              }),
              ElementsAre("choices 1 2 1 2\n"));
}

TEST(WorkloadSearch, KeepsTwoBugsApart) {
  EXPECT_THAT(ShrunkPlans([](sim::World&, Cell& cell) {
                const uint32_t value = cell.Choose(4);
                EXPECT_NE(value, 0);
                EXPECT_NE(value, 2);
              }),
              UnorderedElementsAre("choices 0\n", "choices 2\n"));
}

TEST(WorkloadSearch, KeepsTheSeedOnlyForAnOrderThatMatters) {
  EXPECT_THAT(ShrunkPlans([](sim::World& world, Cell& cell) {
                bool& ran = cell.Make<bool>(false);
                const uint32_t size = cell.Choose(100);
                world.Run("a", [&](sim::Host&) { ran = true; });
                world.Run("b", [&, size](sim::Host&) {
                  if (!ran && size >= 50) FailCheck();
                });
              }),
              ElementsAre(testing::MatchesRegex("seed [0-9]+\nchoices 50\n")));
}

// No two workloads share a host, and so none shares a site.
void OnAHostOfItsOwn(sim::World& world, Cell& cell) {
  world.Run(absl::StrCat("h", cell.Choose(1000000)), [&](sim::Host&) {
    if (FaultPoint("p")) cell.FailedCleanly("p");
  });
}

TEST(WorkloadSearch, AimsFaultsAtTheSitesOfEachWorkload) {
  const SearchResult result = SearchOf({.scenario = OnAHostOfItsOwn});
  EXPECT_THAT(result.failures, IsEmpty());
  EXPECT_EQ(result.workloads.counts.recovered, 60);
  EXPECT_EQ(result.random.counts.total(), 60);
  // Only a fault by chance can miss, and that is counted as no recovery.
  EXPECT_GT(result.random.counts.failed_cleanly, 50);
  EXPECT_EQ(result.random.counts.recovered, 0);
  EXPECT_THAT(FormatTable(result, {}), HasSubstr("60 generated workloads"));
}

TEST(WorkloadSearch, SiteTotalsAgreeWithTheFullList) {
  const Matrix matrix = {.scenario = [](sim::World& world, Cell& cell) {
    for (const char* name : {"a", "b"}) {
      world.Run(name, [&](sim::Host& host) {
        cell.Repeat(40, [&] {
          FaultPoint(absl::StrCat("p", cell.Choose(3)));
          host.verbs().FreeDeviceList(host.verbs().GetDeviceList(nullptr));
        });
      });
    }
  }};
  const FaultLog log = MatrixSubject::Create(matrix)
                           ->Run({}, {.log_sites = true, .total_sites = true})
                           .value()
                           .log;
  std::map<std::string, uint64_t> listed;
  for (Site site : log.sites) {
    const uint64_t nth = std::exchange(site.rule.schedule, {}).first;
    listed[FormatRule(site.rule)] = nth;
  }
  std::map<std::string, uint64_t> totals;
  for (const auto& [site, occurrences] : log.site_totals) {
    totals[FormatRule(site.rule)] = occurrences;
  }
  EXPECT_EQ(totals.size(), 8);
  EXPECT_EQ(totals, listed);
}

TEST(WorkloadSearch, TheMatrixsOwnPlanMayNameAHostThatAWorkloadLacks) {
  const Matrix matrix = {
      .options = {.plan = "set host=h7 mtu=512\npoint host=h7 -> delay 1ms"},
      .scenario = OnAHostOfItsOwn};
  EXPECT_THAT(SearchOf(matrix).failures, IsEmpty());
  EXPECT_THAT(Replay("choices 3", matrix), IsEmpty());
  EXPECT_THAT(Replay("choices 3\npoint host=h4 -> fail", matrix),
              ElementsAre(HasSubstr("no host was called 'h4'")));
}

TEST(WorkloadSearch, APlanWhoseShrinkingWasCutShortStillReplays) {
  for (size_t runs : {0, 3, 10}) {
    EXPECT_THAT(ShrunkPlans(ThreeThenSeven(true, FailCheck),
                            {.max_shrink_runs = runs,
                             .max_workload_shrink_runs = runs}),
                ElementsAre(HasSubstr("choices host=a 1 ")));
  }
}

TEST(WorkloadSearch, GivesTheSameCountsInAnyProcessesAndShards) {
  const Matrix matrix = {.scenario = ThreeThenSeven(true, FailCheck)};
  const auto counts = [&](SearchOptions options) {
    options.max_shrink_runs = options.max_workload_shrink_runs = 0;
    const SearchResult result = SearchOf(matrix, std::move(options));
    return std::pair(result.workloads.counts.total(),
                     result.random.counts.findings);
  };
  const auto whole = counts({});
  EXPECT_GT(whole.second, 0);
  EXPECT_EQ(counts({.workers = {.jobs = 2, .process_per_cell = true}}), whole);
  const auto first = counts({.shard = 0, .shards = 2});
  const auto second = counts({.shard = 1, .shards = 2});
  EXPECT_EQ(std::pair(first.first + second.first, first.second + second.second),
            whole);
}

TEST(WorkloadSearch, RunsWorkloadsAgainToCompareTraces) {
  const Body body = [](sim::World& world, Cell& cell) {
    static int runs = 0;
    const int calls = cell.Choose(5) == 4 ? ++runs : 0;
    world.Run("a", [calls](sim::Host& host) {
      Verbs& verbs = host.verbs();
      for (int i = 0; i < calls; ++i) {
        verbs.FreeDeviceList(verbs.GetDeviceList(nullptr));
      }
    });
  };
  const SearchResult result = SearchOf(
      {.options = {.kinds = {}}, .scenario = body}, {.repeat_every = 1});
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_THAT(result.failures[0].findings[0].message,
              HasSubstr("not deterministic"));
  EXPECT_TRUE(result.failures[0].plan.seed.has_value());
}

TEST(WorkloadSearch, AScenarioWithFixedChoicesOrNoneRunsEachSeedOnce) {
  for (const Matrix& matrix :
       {Matrix{.scenario = InTask([](Cell&) { FaultPoint("p"); })},
        Matrix{.options = {.plan = "choices 5"},
               .scenario = OnAHostOfItsOwn}}) {
    const SearchResult result = SearchOf(matrix);
    EXPECT_EQ(result.workloads.counts.total(), 0);
    EXPECT_EQ(result.random.counts.total(), 60);
  }
}

}  // namespace
}  // namespace faultline::faults
