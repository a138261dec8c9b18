#include <string>

#include "absl/strings/str_join.h"
#include "faults/apply/apply.h"
#include "gtest/gtest.h"
#include "tools/cli/doctor_report.h"
#include "verbs_sim/world.h"

namespace faultline::cli {
namespace {

DoctorReport DiagnoseUnder(absl::string_view plan) {
  const auto run =
      faults::AppliedPlan::Create(faults::ParsePlan(plan).value(), {}).value();
  run->world().host("h");
  run->world().RunFor(absl::Milliseconds(1));
  DoctorReport report = Diagnose(run->world().host("h").backend(), {});
  EXPECT_TRUE(run->world().Finish().empty());
  return report;
}

std::string ObstaclesUnder(absl::string_view plan) {
  return absl::StrJoin(DiagnoseUnder(plan).obstacles, "\n");
}

TEST(Doctor, ShowsTheChosenGidOfAHealthyHost) {
  const DoctorReport report = DiagnoseUnder("");
  EXPECT_TRUE(report.obstacles.empty());
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "port 1: ACTIVE, Ethernet, MTU 1024", report.text);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "(chosen)", report.text);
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

TEST(Doctor, ConnectsEachPortToItself) {
  const DoctorReport report =
      DiagnoseUnder("set devices=2\nset host=h dev=sim0 rc_qps=off");
  EXPECT_TRUE(report.obstacles.empty());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "EOPNOTSUPP", report.text);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "sim1 port 1 to itself: works",
                      report.text);
  EXPECT_EQ(ObstaclesUnder("set memlock=8MiB"), "");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "ibv_create_qp",
                      ObstaclesUnder("set rc_qps=off"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "RETRY_EXC_ERR",
                      ObstaclesUnder("packet -> drop"));
}

TEST(Doctor, ShowsThePartition) {
  const std::string limited = "set link_layer=infiniband pkey0=0x7fff";
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "P_Key 0x8001, a full member",
                      DiagnoseUnder(limited + " pkey1=0x8001").text);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "P_Key 0x7fff, a limited member",
                      DiagnoseUnder(limited).text);
  EXPECT_EQ(ObstaclesUnder(limited), "");
}

TEST(Doctor, ADeadPortBesideAGoodOneIsNoObstacle) {
  const DoctorReport report =
      DiagnoseUnder("set ports=2\nat 1us host=h port=1 -> port_down");
  EXPECT_TRUE(report.obstacles.empty());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "unusable", report.text);
}

}  // namespace
}  // namespace faultline::cli
