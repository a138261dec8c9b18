#include "faults/search/search.h"

#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/inject/injector.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/plan/placement.h"
#include "faults/search/catalog.h"
#include "faults/search/random_plans.h"
#include "faults/search/signature.h"
#include "faults/search/sweep.h"
#include "gtest/gtest.h"
#include "transport/platform/platform.h"

namespace faultline::faults {
namespace {

// One run of a program that is made of fault points.
struct Steps {
  bool Fails(absl::string_view point) {
    absl::StrAppend(&result.trace, point, "\n");
    return injector.Point(party, RealPlatform(), point);
  }
  bool FailsToRegister(int64_t bytes) {
    return injector.Match(party, {.where = Verb::kRegMr, .bytes = bytes}) !=
           nullptr;
  }
  void Break(std::string message) {
    result.findings.push_back({.message = std::move(message)});
  }

  Injector& injector;
  Party party;
  uint64_t seed;
  RunResult result = {};
};

class Program final : public Subject {
 public:
  explicit Program(std::function<void(Steps&)> body) : body_(std::move(body)) {}

  absl::StatusOr<RunResult> Run(const Plan& plan,
                                const RunOptions& options) override {
    auto injector = Injector::Create(
        plan, {.target = Target::kSimulator, .log_sites = options.log_sites});
    if (!injector.ok()) return injector.status();
    Steps steps = {**injector, (*injector)->AddParty({"a"}),
                   plan.seed.value_or(0)};
    body_(steps);
    steps.result.log = (*injector)->log();
    return std::move(steps.result);
  }

 private:
  std::function<void(Steps&)> body_;
};

SearchResult SearchIn(std::function<void(Steps&)> body,
                      const SearchOptions& options = {.seeds = 0}) {
  Program program(std::move(body));
  return Search(program, options).value();
}

// The plan's text without its version line.
std::string Lines(const Plan& plan) {
  const std::string text = FormatPlan(plan);
  return std::string(absl::StripAsciiWhitespace(text.substr(text.find('\n'))));
}

std::string Shrunk(absl::string_view plan, std::function<void(Steps&)> body) {
  Program program(std::move(body));
  const auto failure = Shrink(program, ParsePlan(plan).value(), {}).value();
  return failure.has_value() ? Lines(failure->plan) : "passes";
}

void GivesUpOnlyOnB(Steps& steps) {
  steps.Fails("a");
  if (steps.Fails("b")) steps.result.clean_failure = "b failed";
}

TEST(Search, TriesEachSiteOnceAndFromThenOn) {
  const SearchResult result =
      SearchIn(GivesUpOnlyOnB, {.depth = 1, .seeds = 0});
  EXPECT_EQ(result.singles.possible, 4);
  EXPECT_EQ(result.singles.counts.recovered, 2);
  EXPECT_EQ(result.singles.counts.failed_cleanly, 2);
  EXPECT_EQ(result.pairs.counts.total(), 0);
  EXPECT_EQ(result.fired[static_cast<size_t>(FaultKind::kPoint)], 4);
  ASSERT_EQ(result.rows.size(), 2);
  EXPECT_EQ(result.rows[1].site, "point host=a name=b");
  EXPECT_EQ(result.rows[1].singles.at("fail").counts.failed_cleanly, 2);
}

TEST(Search, CodeThatFailsEverythingDoesNotPass) {
  const SearchResult result =
      SearchIn([](Steps& steps) { steps.result.clean_failure = "no"; });
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(result.failures[0].findings[0].message,
            "it fails with no fault: no");
}

TEST(Search, ASecondFaultHitsTheRollbackOfTheFirst) {
  const auto body = [](Steps& steps) {
    if (steps.Fails("make") && steps.Fails("undo")) steps.Break("stranded");
  };
  EXPECT_TRUE(SearchIn(body, {.depth = 1, .seeds = 0}).failures.empty());
  const SearchResult result = SearchIn(body);
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(Lines(result.failures[0].plan),
            "point host=a name=make nth=1 -> fail\n"
            "point host=a name=undo nth=1 -> fail");
  EXPECT_TRUE(result.rows.back().only_after_fault);
}

TEST(Search, SamplesALongLoopAndSaysSo) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        int failed = 0;
        for (int i = 1; i <= 1000; ++i) failed += steps.Fails("loop") ? i : 0;
        if (failed == 1000) steps.Break("only the last turn failed");
      },
      {.depth = 1, .seeds = 0});
  EXPECT_EQ(result.singles.counts.total(), 12);
  EXPECT_EQ(result.singles.possible, 2000);
  EXPECT_EQ(result.rows[0].tried, 6);
  EXPECT_EQ(result.rows[0].occurrences, 1000);
  EXPECT_EQ(result.failures.size(), 1);
}

TEST(Search, MovesAFaultWhosePositionIsNotKnown) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        for (int i = 1; i <= 20; ++i) {
          if (!steps.Fails("p")) continue;
          if (i == 13) steps.Break("unlucky");
          return;
        }
      },
      {.base = *ParsePlan("point name=p nth=1 -> fail"),
       .move_base_rules = true,
       .seeds = 0});
  EXPECT_EQ(result.positions.counts.total(), 19);
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(Lines(result.failures[0].plan), "point name=p nth=13 -> fail");
}

void FortySites(Steps& steps) {
  for (int i = 0; i < 40; ++i) {
    if (steps.Fails(absl::StrCat("p", i)) && i % 2 == 0) steps.Break("even");
  }
}

TEST(Search, ABudgetIsSpreadOverTheSites) {
  const SearchResult result =
      SearchIn(FortySites, {.depth = 1, .max_singles = 40, .seeds = 0});
  EXPECT_EQ(result.singles.counts.total(), 40);
  EXPECT_EQ(result.singles.possible, 80);
  int tried = 0;
  for (const SiteRow& row : result.rows) tried += row.tried != 0 ? 1 : 0;
  EXPECT_GT(tried, 30);
}

TEST(Search, ASmallBudgetStillTriesEachKind) {
  SiteListing listing;
  for (int i = 0; i <= 200; ++i) {
    const Where where = i < 200 ? Where(Verb::kAllocPd) : Where(Noun::kPacket);
    listing.groups.push_back(
        {.site = {{.where = where, .select = {.host = absl::StrCat("h", i)}},
                  i < 200 ? FaultStage::kCall : FaultStage::kPacket},
         .listed = 1,
         .samples = {{.nth = 1}}});
  }
  const SearchOptions options;
  SiteIndex index(options);
  std::set<FaultKind> kinds;
  for (const SiteFault& site_fault :
       ChooseSingles(listing, {.cells = 8}, index).cells) {
    kinds.insert(site_fault.fault->kind);
  }
  EXPECT_EQ(kinds, std::set({FaultKind::kCallError, FaultKind::kPacket,
                             FaultKind::kPort, FaultKind::kDevice}));
}

TEST(Search, OneBugIsOneReportWhateverTheWorkers) {
  for (const int jobs : {1, 3}) {
    const SearchResult result = SearchIn(
        FortySites, {.depth = 1, .seeds = 0, .workers = {.jobs = jobs}});
    ASSERT_EQ(result.failures.size(), 1);
    EXPECT_EQ(result.failures[0].cells, 40);
    EXPECT_EQ(Lines(result.failures[0].plan),
              "point host=a name=p0 nth=1 -> fail");
  }
}

TEST(Search, ShardsShareTheCells) {
  OutcomeCounts singles;
  uint64_t random = 0;
  for (int shard = 0; shard < 3; ++shard) {
    const SearchResult part = SearchIn(
        GivesUpOnlyOnB, {.depth = 1, .seeds = 10, .shard = shard, .shards = 3});
    singles += part.singles.counts;
    random += part.random.counts.total();
  }
  EXPECT_EQ(singles.recovered, 2);
  EXPECT_EQ(singles.failed_cleanly, 2);
  EXPECT_EQ(random, 10);
}

TEST(Search, ACellThatDiesOrSpinsIsOneFindingAndTheRestRun) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        if (steps.Fails("die")) {
          std::fputs("last words\n", stderr);
          raise(SIGKILL);
        }
        if (steps.Fails("block")) pause();
        std::fputs("chatter\n", stderr);
        steps.Fails("harmless");
      },
      {.depth = 1,
       .seeds = 0,
       .max_shrink_runs = 0,
       .workers = {.cell_timeout = absl::Milliseconds(150)}});
  EXPECT_EQ(result.singles.counts.recovered, 2);
  ASSERT_EQ(result.failures.size(), 2);
  EXPECT_EQ(result.failures[0].findings[0].kind, sim::FindingKind::kCrash);
  EXPECT_EQ(result.failures[0].findings[0].details, "last words");
  EXPECT_EQ(result.failures[1].findings[0].kind, sim::FindingKind::kHang);
}

TEST(Search, ASpinIsStoppedByItsCpuTime) {
  const SearchResult result = SearchIn(
      [](Steps&) {
        while (getpid() > 0) {
        }
      },
      {.workers = {.cell_timeout = absl::Milliseconds(50)}});
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(result.failures[0].findings[0].kind, sim::FindingKind::kHang);
}

void RemembersEarlierRuns(Steps& steps) {
  static int runs = 0;
  steps.Fails("same");
  steps.Fails(absl::StrCat("run", ++runs));
}

TEST(Search, ReportsTheFirstEventThatDiffersBetweenTwoRuns) {
  const SearchResult result = SearchIn(RemembersEarlierRuns);
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_TRUE(absl::StrContains(result.failures[0].findings[0].message,
                                "line 2 of the trace\n  one:   run1\n"
                                "  other: run2"));
  EXPECT_GT(result.singles.counts.not_reached, 0);
}

TEST(Search, AProcessPerCellHidesGlobalState) {
  const SearchResult result =
      SearchIn(RemembersEarlierRuns,
               {.seeds = 0, .workers = {.process_per_cell = true}});
  EXPECT_TRUE(result.failures.empty());
  EXPECT_EQ(result.total().not_reached, 0);
}

TEST(Search, SaysWhenAFailureDoesNotComeAgain) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        static int faults = 0;
        if (steps.Fails("p") && ++faults == 2) steps.Break("worn out");
      },
      {.depth = 1, .seeds = 0, .workers = {.jobs = 1}});
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_FALSE(result.failures[0].reproduced);
}

TEST(Search, RandomRunsFindAFaultThatNeedsAnOrder) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        steps.Fails("noise");
        if (steps.Fails("p") && steps.seed % 5 == 4) steps.Break("raced");
      },
      {.seeds = 60});
  EXPECT_EQ(result.singles.counts.findings + result.pairs.counts.findings, 0);
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(result.failures[0].plan.seed.value_or(0) % 5, 4);
  ASSERT_EQ(result.failures[0].plan.rules.size(), 1);
  EXPECT_EQ(FormatRule(result.failures[0].plan.rules[0]),
            "point host=a name=p nth=1 -> fail");
}

TEST(Search, ASoakGoesByTimeAndReportsProgress) {
  std::set<std::string> phases;
  const SearchResult result = SearchIn(
      GivesUpOnlyOnB, {.seeds = 0,
                       .soak = absl::Milliseconds(100),
                       .progress = [&](const SearchProgress& progress) {
                         phases.emplace(progress.phase);
                       }});
  EXPECT_GT(result.random.counts.total(), 0);
  EXPECT_TRUE(phases.contains("random runs"));
}

TEST(Search, RefusesWhatItCannotRun) {
  Program program(GivesUpOnlyOnB);
  EXPECT_EQ(Search(program, {.depth = 3}).status().message(),
            "depth must be 1 or 2, not 3");
  EXPECT_TRUE(absl::StrContains(
      Search(program, {.base = *ParsePlan("reg_mr process=1 -> EIO")})
          .status()
          .message(),
      "is refused"));
}

// Breaks when turns 3, 4 and 5 of 8 fail and turn 6 does not.
void NeedsThreeInARow(Steps& steps) {
  steps.Fails("other");
  int failed = 0;
  for (int turn = 1; turn <= 8; ++turn) failed |= steps.Fails("p") << turn;
  if ((failed & 0b1111000) == 0b0111000) steps.Break("three");
}

TEST(Shrink, LeavesOnlyWhatIsNeeded) {
  EXPECT_EQ(Shrunk("seed 9\n"
                   "point name=other -> fail\n"
                   "point name=never -> fail optional\n"
                   "point name=p nth=1..5 -> fail\n"
                   "point name=p nth=8 -> fail\n",
                   NeedsThreeInARow),
            "point host=a name=p nth=3..5 -> fail");
  EXPECT_EQ(Shrunk("point name=p nth=1 -> fail", NeedsThreeInARow), "passes");
}

TEST(Shrink, TurnsAChanceIntoANumber) {
  const std::string plan = Shrunk("point p=0.5 -> fail", [](Steps& steps) {
    for (int i = 0; i < 20; ++i) {
      if (steps.Fails("p")) return steps.Break("any");
    }
  });
  EXPECT_TRUE(absl::StartsWith(plan, "point host=a nth=")) << plan;
}

TEST(Shrink, KeepsARuleThatMustLast) {
  EXPECT_EQ(Shrunk("point nth=1+ -> fail",
                   [](Steps& steps) {
                     for (int i = 0; i < 100; ++i) {
                       if (!steps.Fails("p")) return;
                     }
                     steps.Break("gave out");
                   }),
            "point nth=1+ -> fail");
}

// It gets over any number of refusals but that of every try at a large region.
void RegisterSmallAndLarge(Steps& steps) {
  steps.FailsToRegister(64);
  for (int tries = 0; tries < 100; ++tries) {
    if (!steps.FailsToRegister(1 << 20)) return;
  }
  steps.Break("gave up");
}

TEST(Shrink, TiesALastingFaultToTheSizeThatItHit) {
  EXPECT_EQ(Shrunk("reg_mr nth=2+ -> ENOMEM", RegisterSmallAndLarge),
            "reg_mr bytes=1048576+ -> ENOMEM");
}

TEST(Search, RandomRunsTieFaultsToThingsAndLetThemPass) {
  const auto run = [](const Plan& plan) {
    Program program([](Steps& steps) { steps.FailsToRegister(1 << 20); });
    return program.Run(plan, {.log_sites = true}).value();
  };
  std::vector<SiteTotal> sites;
  for (const Site& site : run({}).log.sites) sites.push_back({site, 1});
  std::string drawn;
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    Plan plan = {.seed = seed};
    plan.rules = RandomFaultsFor(plan, sites, {});
    drawn += Lines(plan);
  }
  EXPECT_TRUE(absl::StrContains(drawn, " bytes=1048576+ "));
  EXPECT_TRUE(absl::StrContains(drawn, " until="));
}

TEST(Shrink, DoesNotSlipToAnotherFailure) {
  EXPECT_EQ(Shrunk("point name=a nth=1 -> fail\npoint name=b nth=1 -> fail",
                   [](Steps& steps) {
                     const bool a = steps.Fails("a");
                     if (steps.Fails("b")) steps.Break(a ? "both" : "just b");
                   }),
            "point name=a nth=1 -> fail\npoint name=b nth=1 -> fail");
}

TEST(Signature, OfAUsersTextIgnoresHostsNumbersAndTimes) {
  const auto of = [](std::string message) {
    return SignatureOf({{.message = std::move(message)}});
  };
  EXPECT_EQ(of("post_send got a/qp1 at 5us"), of("post_send got b/qp22 at 1s"));
  EXPECT_NE(of("post_send got a/qp1"), of("destroy_qp got a/qp1"));
  EXPECT_EQ(of("x.cc:12: got 3"), of("x.cc:12: other text"));
  EXPECT_NE(of("x.cc:12: got 3"), of("x.cc:13: got 3"));
}

TEST(Signature, EachFieldTellsTwoBugsApartAndNoWordingDoes) {
  using sim::Finding;
  const Finding base = {.check = "a", .waits = {{.task = "x"}, {.task = "y"}}};
  const auto matters = [&](void (*change)(Finding&)) {
    Finding changed = base;
    change(changed);
    return SignatureOf({changed}) != SignatureOf({base});
  };
  EXPECT_TRUE(matters([](Finding& f) { f.kind = sim::FindingKind::kHang; }));
  EXPECT_TRUE(matters([](Finding& f) { f.check = "b"; }));
  EXPECT_TRUE(matters([](Finding& f) { f.object_kind = "qp"; }));
  EXPECT_TRUE(matters([](Finding& f) { f.operation = "post_send"; }));
  EXPECT_TRUE(matters([](Finding& f) { f.code = SIGBUS; }));
  EXPECT_TRUE(matters([](Finding& f) { f.location = "my file.cc:1"; }));
  EXPECT_TRUE(matters([](Finding& f) { f.label = "in order"; }));
  EXPECT_TRUE(
      matters([](Finding& f) { f.waits[0].kind = sim::WaitKind::kLock; }));
  EXPECT_TRUE(matters([](Finding& f) { f.waits[0].what = "channel"; }));
  EXPECT_FALSE(matters([](Finding& f) { f.message = f.details = "other"; }));
  EXPECT_FALSE(matters([](Finding& f) { f.object = f.host = "other"; }));
  EXPECT_FALSE(matters([](Finding& f) { f.waits[0].objects = "a/cq2"; }));
  EXPECT_FALSE(matters([](Finding& f) { f.waits[1].what = "channel"; }));
}

TEST(Search, TwoBugsWithOneMessageAreTwoFailuresAndKeepTheirFields) {
  const SearchResult result = SearchIn(
      [](Steps& steps) {
        for (const char* point : {"a", "b"}) {
          if (!steps.Fails(point)) continue;
          steps.result.findings.push_back(
              {.message = "stuck",
               .check = "deadlock",
               .waits = {{.kind = sim::WaitKind::kSystemCall, .what = point}}});
        }
      },
      {.depth = 1, .seeds = 0});
  ASSERT_EQ(result.failures.size(), 2);
  const sim::Finding& second = result.failures[1].findings.at(0);
  EXPECT_EQ(second.check, "deadlock");
  EXPECT_EQ(second.waits.at(0).ToString(), "is blocked in b");
}

TEST(Catalog, EveryFaultIsAValidPlanThatReadsBack) {
  std::vector<Site> sites;
  for (const VerbInfo& info : kAllVerbs) {
    sites.push_back({.rule = {.where = info.family}, .chain_length = 0});
  }
  sites.push_back({.rule = {.where = Verb::kPostSend}, .chain_length = 2});
  sites.push_back(
      {.rule = {.where = Verb::kModifyQp, .select = {.to = IBV_QPS_ERR}}});
  for (const FaultStage stage :
       {FaultStage::kExecution, FaultStage::kLanding, FaultStage::kPoll}) {
    sites.push_back(
        {{.where = Noun::kCompletion, .select = {.queue = kRecvQueue}}, stage});
  }
  sites.push_back({{.where = Noun::kEvent}, FaultStage::kEvent});
  sites.push_back({{.where = Noun::kCmEvent,
                    .select = {.type = RDMA_CM_EVENT_CONNECT_REQUEST}},
                   FaultStage::kCmEvent});
  sites.push_back({{.where = Noun::kPacket}, FaultStage::kPacket});
  sites.push_back({{.where = Noun::kBootstrap}, FaultStage::kBootstrap});
  sites.push_back({{.where = Noun::kPoint}, FaultStage::kPoint});
  sites.push_back({{.where = Noun::kBefore}, FaultStage::kStep});

  std::set<FaultKind> kinds;
  for (Site& site : sites) {
    site.rule.select.host = "a";
    site.peer = "b";
    site.circumstances = kKillable | kRestartable;
    for (const Fault& fault :
         FaultsAt(site, {.kinds = FaultKinds::All(), .all_faults = true})) {
      Plan plan;
      AddFault(site, 2, fault, plan);
      ASSERT_EQ(
          CheckPlan(plan, site.stage == FaultStage::kStep ? Target::kRunner
                                                          : Target::kSimulator),
          absl::OkStatus());
      EXPECT_TRUE(ParsePlan(FormatPlan(plan)).value() == plan) << Lines(plan);
      kinds.insert(fault.kind);
    }
  }
  EXPECT_EQ(kinds.size(), kFaultKindCount);
}

}  // namespace
}  // namespace faultline::faults
