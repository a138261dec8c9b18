#include "faults/report/report.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "faults/inject/injector.h"
#include "faults/plan/parse.h"
#include "faults/search/search.h"
#include "gtest/gtest.h"
#include "transport/platform/platform.h"

namespace faultline::faults {
namespace {

constexpr char kMarkup[] = "<script>alert(\"x\")</script>";

SearchResult ResultWithMarkup() {
  SearchResult result;
  result.singles = {{.recovered = 3, .failed_cleanly = 2, .findings = 1}, 60};
  result.fired[static_cast<size_t>(FaultKind::kCallError)] = 7;
  result.rows = {{.site = kMarkup, .where = "destroy_qp", .occurrences = 30},
                 {.site = "dereg_mr host=a", .where = "dereg_mr"}};
  result.rows[0].singles[kMarkup] = {.counts = result.singles.counts,
                                     .failures = {0}};
  result.failures = {
      {.plan = *ParsePlan("destroy_qp nth=1 -> EBUSY"),
       .findings = {{.kind = sim::FindingKind::kLeak,
                     .message = std::string(kMarkup) + "\rreg_mr -> ENOMEM"}},
       .cells = 1}};
  return result;
}

TEST(Report, TheTableGivesVerbsAgainstOutcomesAndWhatWasSampled) {
  EXPECT_EQ(
      FormatTable(ResultWithMarkup(), {}),
      R"(fault in                 cells  recovered  failed cleanly  findings  not reached
destroy_qp                   6          3               2         1            -
total                        6          3               2         1            -

Ran 6 of 60 single faults in 0.0s.
Faults fired: call error 7.
)");
}

// Passes `points` fault points, with room to list three.
struct LongRun final : Subject {
  absl::StatusOr<RunResult> Run(const Plan& plan,
                                const RunOptions& options) override {
    const auto injector =
        Injector::Create(plan, {.log_sites = options.log_sites, .max_sites = 3})
            .value();
    const auto party = injector->AddParty({.host = "a"});
    for (int i = 0; i < points; ++i)
      injector->Point(party, RealPlatform(), "disk");
    return RunResult{.log = injector->log()};
  }

  int points = 0;
};

TEST(Report, ItWarnsOnlyIfSitesWereLeftOut) {
  LongRun subject;
  for (const int points : {3, 4}) {
    subject.points = points;
    const std::string table =
        FormatTable(Search(subject, {.depth = 1, .seeds = 0}).value(), {});
    EXPECT_EQ(absl::StrContains(table, "Warning:"), points == 4) << table;
  }
}

TEST(Report, ABudgetOfNoCellsIsNotALackOfSites) {
  LongRun subject;
  const auto table = [&] {
    return FormatTable(Search(subject, {.max_singles = 0, .seeds = 0}).value(),
                       {});
  };
  EXPECT_EQ(table(), "No fault was tried: the run reached no fault site.\n");
  subject.points = 1;
  EXPECT_EQ(table(), "No fault was tried: the limits leave no cell to run.\n");
}

TEST(Report, ColorNeedsATerminalAndNoNoColor) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0) GTEST_SKIP() << "no pseudo-terminal";
  unsetenv("NO_COLOR");
  setenv("TERM", "xterm", 1);
  EXPECT_TRUE(WantsColor(terminal));
  EXPECT_FALSE(WantsColor(-1));
  setenv("NO_COLOR", "1", 1);
  EXPECT_FALSE(WantsColor(terminal));
  close(terminal);
}

TEST(Report, NamesAndMessagesStayTextOnThePage) {
  const std::string html =
      FormatHtml(ResultWithMarkup(), {.title = kMarkup, .replay = kMarkup});
  EXPECT_FALSE(absl::StrContains(html, "<script"));
  EXPECT_FALSE(absl::StrContains(html, "(\"x\")"));
  EXPECT_TRUE(absl::StrContains(html, "&lt;script&gt;"));
  EXPECT_TRUE(absl::StrContains(html, "href=\"#failure1\""));
  EXPECT_TRUE(absl::StrContains(html, "<li><code>dereg_mr host=a</code>"));
}

TEST(Report, FlagsSpellTheWholePlan) {
  EXPECT_EQ(PlanFlags(*ParsePlan("seed 3\ndevice rxe\nset mtu=512\n"
                                 "reg_mr nth=2 -> ENOMEM # why")),
            "--seed=3 --device=rxe --fault='set mtu=512' "
            "--fault='reg_mr nth=2 -> ENOMEM'");
  EXPECT_EQ(ShellQuote("it's $x"), R"('it'\''s $x')");
  EXPECT_EQ(ShellQuote(""), "''");
}

TEST(Report, AReplayNamesThePlansFileOnlyForALongWorkload) {
  const ReportOptions options = {
      .replay = "run", .replay_operands = "-- x", .plan_file = "my plan"};
  EXPECT_EQ(FormatReplay({}, options), "run -- x");
  Plan plan = {.device = "rxe", .choices = {{"", {7}}}};
  EXPECT_EQ(FormatReplay(plan, options),
            "run --device=rxe --fault='choices 7' -- x");
  plan.choices["a"].resize(32);
  EXPECT_EQ(FormatReplay(plan, options),
            "run --plan='my plan' --device=rxe -- x");
}

TEST(Report, ASavedPlanReadsBackAsItWas) {
  const SearchResult result = ResultWithMarkup();
  const std::string directory = testing::TempDir() + "/new/folder";
  const auto paths = WriteReport(result, {}, directory, "A.B/../c").value();
  ASSERT_EQ(paths.size(), 1);
  EXPECT_TRUE(absl::StartsWith(paths[0], directory + "/A.B_.._c.leak-"));
  EXPECT_TRUE(LoadPlan(paths[0]).value() == result.failures[0].plan);
  EXPECT_TRUE(absl::StrContains(
      WriteReport(result, {}, paths[0], "x").status().message(),
      "cannot write"));
}

}  // namespace
}  // namespace faultline::faults
