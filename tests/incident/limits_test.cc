// The limits that docs/traces.md states, at them and just beyond.
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/trace/diagnosis.h"
#include "faults/trace/pcap.h"
#include "faults/trace/replay.h"
#include "faults/trace/story.h"
#include "faults/trace/timeline.h"
#include "faults/trace/to_plan.h"
#include "faults/trace/trace.h"
#include "gtest/gtest.h"
#include "tests/incident/scene.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline::field {
namespace {

// `results` and `arguments` are further fields, each after a comma.
std::string CallLines(int host, int call, absl::string_view verb,
                      absl::string_view results,
                      absl::string_view arguments = "") {
  return absl::StrFormat(
      R"({"t":1,"host":"h%1$d","kind":"call","call":%2$d,"verb":"%3$s","nth":%2$d%5$s}
{"t":1,"host":"h%1$d","kind":"return","call":%2$d,"verb":"%3$s"%4$s}
)",
      host, call, verb, results, arguments);
}

// On each host, one open works and the next fails.
std::string TraceOfFailingHosts(int hosts) {
  std::string trace(kTraceHeader);
  for (int host = 0; host < hosts; ++host) {
    trace += CallLines(host, 1, "open_device",
                       absl::StrFormat(R"(,"made":"h%d/context1")", host));
    trace += CallLines(host, 2, "open_device", R"(,"errno":"ENOMEM")");
  }
  return trace;
}

TEST(TraceLimits, AFileAbove256MiBIsRefused) {
  const std::string path = testing::TempDir() + "/sparse.trace";
  std::ofstream(path) << kTraceHeader;
  std::filesystem::resize_file(path, (size_t{256} << 20) + 1);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "at most 256 MiB",
                      faults::LoadTrace(path).status().ToString());
  std::filesystem::remove(path);
}

TEST(TraceLimits, ALineHasAtMost64Fields) {
  std::string trace = absl::StrCat(kTraceHeader, R"({"t":1,"kind":"x")");
  for (int i = 2; i < 64; ++i) absl::StrAppend(&trace, ",\"f", i, "\":1");
  EXPECT_EQ(faults::ParseTrace(trace + "}\n").status(), absl::OkStatus());
  EXPECT_PRED_FORMAT2(
      testing::IsSubstring, "at most 64 fields",
      faults::ParseTrace(trace + ",\"last\":1}\n").status().ToString());
}

TEST(TraceLimits, TheProcessAfterThe8192ndIsRefusedByItsLine) {
  std::string trace(kTraceHeader);
  for (int host = 0; host <= 8192; ++host) {
    trace += CallLines(host, 1, "fork_init", "");
  }
  EXPECT_EQ(
      faults::Recording::From(faults::ParseTrace(trace)).status().message(),
      "trace:16386: a trace may have at most 8192 processes");
}

TEST(TraceLimits, ACaptureAbove512MiBIsRefusedUnmade) {
  const auto trace = faults::ParseTrace(absl::StrCat(
      kTraceHeader,
      R"({"t":1,"kind":"packet","opcode":4,"mtu":4096,"bytes":536870912})"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "at most 512 MiB",
                      faults::PacketCapture(trace.value()).status().ToString());
}

TEST(TraceLimits, AReplayGivesUpAfterItsShareOfCalls) {
  std::string trace(kTraceHeader);
  trace += CallLines(0, 1, "open_device", R"(,"made":"h0/context1")");
  const absl::string_view in_context = R"(,"context":"h0/context1")";
  for (int call = 2; call < 20; call += 2) {
    trace +=
        CallLines(0, call, "alloc_pd",
                  absl::StrFormat(R"(,"made":"h0/pd%d")", call), in_context);
    trace +=
        CallLines(0, call + 1, "alloc_pd", R"(,"errno":"ENOMEM")", in_context);
  }
  const faults::Recording recording = Read(trace);
  EXPECT_EQ(faults::ReplayCalls(recording).status(), absl::OkStatus());
  EXPECT_PRED_FORMAT2(
      testing::IsSubstring, "too many separate causes to replay in 20 calls",
      faults::ReplayCalls(recording, {}, 20).status().ToString());
}

TEST(TraceLimits, WhatAPlanAPageOrAStoryLeavesOutIsCounted) {
  const faults::Recording recording = Read(TraceOfFailingHosts(1003));
  const faults::Diagnosis diagnosis = faults::Diagnose(recording).value();
  const faults::Plan plan = faults::PlanFromTrace(recording, diagnosis);
  EXPECT_EQ(plan.rules.size(), 1000U);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "3 later rules", plan.comment);
  const std::string page = faults::TimelinePage(recording, diagnosis);
  EXPECT_NE(page.find("Not shown: 503 later steps"), std::string::npos);
  EXPECT_NE(page.find("Not shown: 503 "), page.rfind("Not shown: 503 "));
  // The first cause has a section to itself.
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "and 962 more",
                      faults::TellStory(recording, diagnosis));
}

}  // namespace
}  // namespace faultline::field
