#include <string>

#include "absl/strings/str_join.h"
#include "faults/apply/apply.h"
#include "gtest/gtest.h"
#include "tools/cli/doctor_report.h"
#include "verbs_sim/world.h"

namespace faultline::cli {
namespace {

Diagnosis DiagnoseUnder(absl::string_view plan) {
  const auto run =
      faults::AppliedPlan::Create(faults::ParsePlan(plan).value(), {}).value();
  run->world().host("h");
  run->world().RunFor(absl::Milliseconds(1));
  Diagnosis diagnosis = Diagnose(run->world().host("h").backend(), {});
  EXPECT_TRUE(run->world().Finish().empty());
  return diagnosis;
}

std::string ObstaclesUnder(absl::string_view plan) {
  return absl::StrJoin(DiagnoseUnder(plan).obstacles, "\n");
}

TEST(Doctor, ShowsTheChosenGidOfAHealthyHost) {
  const Diagnosis diagnosis = DiagnoseUnder("");
  EXPECT_TRUE(diagnosis.obstacles.empty());
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "port 1: ACTIVE, Ethernet, MTU 1024", diagnosis.report);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "(chosen)", diagnosis.report);
}

TEST(Doctor, NamesWhatWouldStopTheTransport) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "no RDMA device",
                      ObstaclesUnder("set devices=0"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "faultline run",
                      ObstaclesUnder("set devices=0"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "DOWN",
                      ObstaclesUnder("at 1us host=h -> port_down"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "ENOMEM",
                      ObstaclesUnder("set memlock=1MiB"));
}

TEST(Doctor, ADeadPortBesideAGoodOneIsNoObstacle) {
  const Diagnosis diagnosis =
      DiagnoseUnder("set ports=2\nat 1us host=h port=1 -> port_down");
  EXPECT_TRUE(diagnosis.obstacles.empty());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "unusable", diagnosis.report);
}

}  // namespace
}  // namespace faultline::cli
