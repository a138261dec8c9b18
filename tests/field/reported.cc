#include "tests/field/reported.h"

#include <glob.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/parse.h"
#include "tests/support/fired.h"

namespace faultline::field {

faults::Plan PlanOfThisTest() {
  const absl::string_view name =
      testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::string pattern =
      absl::StrCat("tests/field/plans/f", name.substr(1, 2), "-*.plan");
  glob_t found = {};
  glob(pattern.c_str(), 0, nullptr, &found);
  const std::string path = found.gl_pathc == 1 ? found.gl_pathv[0] : pattern;
  globfree(&found);
  absl::StatusOr<faults::Plan> plan =
      faults::LoadPlan(path, {}, faults::SimulatorChecks());
  EXPECT_TRUE(plan.ok()) << plan.status();
  return std::move(plan).value_or(faults::Plan());
}

Reported::Reported()
    : run(faults::AppliedPlan::Create(plan, {.check_leaks = false}).value()),
      world(run->world()),
      client(world.host("client").backend()),
      server(world.host("server").backend()) {}

Reported::~Reported() {
  // Gives the plan's last moments time to come.
  if (world.Join()) world.RunFor(absl::Seconds(5));
  for (const sim::Finding& finding : world.Finish()) {
    const auto expects_it = [&](const faults::Rule& rule) {
      return rule.expect &&
             rule.select.kind == sim::FindingKindName(finding.kind);
    };
    EXPECT_TRUE(std::any_of(plan.rules.begin(), plan.rules.end(), expects_it))
        << finding.ToString();
  }
  test::ExpectEveryRuleFired(*run);
  for (const std::string& message :
       faults::UnmetExpectations(plan, run->log())) {
    ADD_FAILURE() << message;
  }
}

void Reported::Thread(const char* host, std::function<void()> body) {
  world.Run(host, [body = std::move(body)](sim::Host&) { body(); });
}

}  // namespace faultline::field
