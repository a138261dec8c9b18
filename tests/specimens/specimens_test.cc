// Holds the default search to the specimens.
#include <algorithm>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/format.h"
#include "faults/report/report.h"
#include "faults/search/catalog.h"
#include "faults/search/search.h"
#include "faults/search/stable_hash.h"
#include "faults/testing/matrix_subject.h"
#include "gtest/gtest.h"
#include "tests/specimens/specimen.h"

namespace faultline::specimens {
namespace {

using faults::FaultKind;

std::vector<Specimen> AllSpecimens() {
  std::vector<Specimen> all;
  for (const auto group : {TeardownSpecimens, CompletionSpecimens,
                           RollbackSpecimens, RaceSpecimens}) {
    for (const Specimen& specimen : group()) all.push_back(specimen);
  }
  return all;
}

// Gives each cell's findings words of their own.
class Reworded final : public faults::Subject {
 public:
  explicit Reworded(faults::Subject& subject) : subject_(subject) {}

  absl::StatusOr<faults::RunResult> Run(
      const faults::Plan& plan, const faults::RunOptions& options) override {
    absl::StatusOr<faults::RunResult> result = subject_.Run(plan, options);
    if (!result.ok()) return result;
    std::string words =
        absl::StrCat(faults::StableHash(faults::FormatPlan(plan)));
    for (char& digit : words) digit += 'a' - '0';
    for (sim::Finding& finding : result->findings) {
      finding.message = finding.details = finding.object = words;
      for (sim::TaskWait& wait : finding.waits) wait.objects = words;
    }
    return result;
  }

 private:
  faults::Subject& subject_;
};

faults::SearchResult SearchIn(const Specimen& specimen, bool fixed,
                              faults::SearchOptions options = {},
                              bool reword = false) {
  const faults::Matrix matrix = {
      .options = {.world = {.real_descriptors = false}},
      .scenario = [&](sim::World& world, faults::Cell& cell) {
        Rig& rig = cell.Make<Rig>(world.host("node"));
        world.Run("node", [&](sim::Host&) {
          if (!specimen.program(rig, fixed)) cell.FailedCleanly("gave up");
          rig.Close();
        });
      }};
  options.workers.jobs = 1;
  options.all_faults = true;
  auto subject = faults::MatrixSubject::Create(matrix);
  Reworded reworded(subject.value());
  auto result = reword ? faults::Search(reworded, options)
                       : faults::Search(*subject, options);
  EXPECT_EQ(result.status(), absl::OkStatus());
  return std::move(result).value_or(faults::SearchResult());
}

std::string Describe(const faults::SearchResult& result) {
  std::string text;
  for (const faults::Failure& failure : result.failures) {
    text += faults::FormatFailure(failure, {});
  }
  return text;
}

constexpr faults::FaultKinds kDelays = {FaultKind::kCallDelay,
                                        FaultKind::kCompletionDelay};

// The faults of `plan`, apart from those that only change an order.
int FaultsIn(const faults::Plan& plan) {
  return static_cast<int>(
      std::count_if(plan.rules.begin(), plan.rules.end(), [](const auto& rule) {
        const auto kind = faults::KindOf(rule);
        return kind.has_value() && !kDelays.Has(*kind);
      }));
}

bool ChangesTheOrder(const faults::Plan& plan) {
  return plan.seed.has_value() ||
         std::any_of(plan.rules.begin(), plan.rules.end(),
                     [](const auto& rule) {
                       return rule.effect.action == faults::Action::kDelay;
                     });
}

class SpecimenTest : public testing::TestWithParam<Specimen> {};

TEST_P(SpecimenTest, BugIsInvisibleWithoutFaults) {
  const faults::SearchResult result =
      SearchIn(GetParam(), false, {.kinds = {}, .seeds = 20});
  EXPECT_EQ(result.random.counts.recovered, 20) << Describe(result);
}

TEST_P(SpecimenTest, DefaultSearchFindsAndShrinksTheBug) {
  const Specimen& specimen = GetParam();
  const faults::SearchResult result = SearchIn(specimen, false);
  SCOPED_TRACE(Describe(result));
  ASSERT_EQ(result.failures.size(), 1);
  const faults::Failure& failure = result.failures.front();
  absl::PrintF("%d of %d cells: %s\n", failure.cells, result.total().total(),
               faults::PlanFlags(failure.plan));
  EXPECT_EQ(failure.findings.front().kind, specimen.finding);
  EXPECT_TRUE(failure.reproduced);
  EXPECT_LE(failure.plan.rules.size(), 3);
  if (specimen.needs == Needs::kOneFault) return;
  EXPECT_EQ(result.singles.counts.findings, 0);
  if (specimen.needs == Needs::kTwoFaults) {
    EXPECT_EQ(FaultsIn(failure.plan), 2);
  } else {
    EXPECT_EQ(FaultsIn(failure.plan), 1);
    EXPECT_TRUE(ChangesTheOrder(failure.plan));
  }
}

TEST_P(SpecimenTest, DefaultSearchPassesTheTwin) {
  const faults::SearchResult result = SearchIn(GetParam(), true);
  EXPECT_EQ(Describe(result), "");
  EXPECT_GT(result.total().failed_cleanly, 0);
  EXPECT_GT(result.total().recovered, 0);
}

TEST(Findings, RewordingThemChangesNoGroupAndNoShrunkPlan) {
  const auto reports = [](const Specimen& specimen, bool reword) {
    std::vector<std::string> lines;
    for (const faults::Failure& failure :
         SearchIn(specimen, false, {.depth = 1, .seeds = 20}, reword)
             .failures) {
      lines.push_back(absl::StrCat(
          failure.cells, " cells: ", faults::PlanFlags(failure.plan)));
    }
    return lines;
  };
  for (const Specimen& specimen : AllSpecimens()) {
    if (specimen.needs != Needs::kOneFault) continue;
    const std::vector<std::string> plain = reports(specimen, false);
    EXPECT_EQ(plain.size(), 1) << specimen.name;
    EXPECT_EQ(reports(specimen, true), plain) << specimen.name;
  }
}

// With no delay among the faults, only a seed can give the order. The rarest of
// these shows in about one run of 400.
TEST(Races, RandomOrdersFindThemToo) {
  for (const Specimen& race : RaceSpecimens()) {
    const faults::SearchResult result =
        SearchIn(race, false,
                 {.kinds = {FaultKind::kCallError}, .depth = 1, .seeds = 2000});
    ASSERT_EQ(result.failures.size(), 1) << race.name;
    EXPECT_TRUE(result.failures[0].plan.seed.has_value()) << race.name;
    EXPECT_EQ(result.failures[0].plan.rules.size(), 1) << race.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, SpecimenTest, testing::ValuesIn(AllSpecimens()),
                         [](const auto& info) { return info.param.name; });

}  // namespace

// For GoogleTest, which would print the bytes.
void PrintTo(const Specimen& specimen, std::ostream* out) {
  *out << specimen.name;
}

}  // namespace faultline::specimens
