// The trace format: its reader's refusals, its kept sample, and its packets.
#include "faults/plan/format.h"

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "faults/trace/pcap.h"
#include "faults/trace/story.h"
#include "faults/trace/timeline.h"
#include "faults/trace/to_plan.h"
#include "gtest/gtest.h"
#include "tests/incident/scene.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline::field {
namespace {

using faults::ParseTrace;

std::string Sample(absl::string_view name) {
  std::ifstream file(absl::StrCat("tests/incident/samples/", name));
  EXPECT_TRUE(file.is_open()) << name;
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string RefusalOf(absl::string_view text) {
  return std::string(faults::Recording::From(ParseTrace(std::string(text)))
                         .status()
                         .message());
}

std::string RulesOf(const std::string& trace) {
  const faults::Recording recording = Read(trace);
  const faults::Plan plan =
      faults::PlanFromTrace(recording, faults::Diagnose(recording).value());
  std::string rules = plan.device + "\n";
  for (const faults::Rule& rule : plan.rules)
    rules += faults::FormatRule(rule) + "\n";
  return rules;
}

std::string Utf16(absl::string_view ascii) {
  std::string bytes = "\xff\xfe";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST(TraceFormat, TheVersion1SampleFromSoftRoceKeepsItsMeaning) {
  EXPECT_EQ(RulesOf(Sample("version-1-soft-roce.trace")),
            "rxe\n"
            "modify_qp host=host0 qp=2 to=RTR nth=1 -> delay 1025ms ETIMEDOUT\n"
            "modify_qp host=host0 qp=3 to=RTR nth=1 -> delay 1006ms ETIMEDOUT\n"
            "expect destroy_cq host=host0 cq=1 -> EBUSY\n");
}

TEST(TraceFormat, TheVersion1SampleFromTheSimulatorKeepsItsMeaning) {
  EXPECT_EQ(RulesOf(Sample("version-1-simulator.trace")),
            "strict\n"
            "w: post_send host=host0 opcode=RDMA_WRITE nth=2 -> pass\n"
            "at w host=host0 -> port_down\n"
            "destroy_qp host=host0 nth=1 -> EBUSY\n"
            "expect completion host=host0 qp=1 -> status=RETRY_EXC_ERR\n"
            "expect completion host=host0 qp=1 -> status=WR_FLUSH_ERR\n"
            "expect event host=host0 type=PORT_ERR\n"
            "expect destroy_cq host=host0 cq=1 -> EBUSY\n"
            "expect dealloc_pd host=host0 -> EBUSY\n");
}

TEST(TraceFormat, AnEditorsChangesChangeNothing) {
  const std::string sample = Sample("version-1-soft-roce.trace");
  const std::string edited =
      "\xef\xbb\xbf" +
      absl::StrReplaceAll(sample, {{"\n", " \r\n\r\n"}, {"\":", "\": "}});
  EXPECT_EQ(RulesOf(edited), RulesOf(sample));
  EXPECT_EQ(RulesOf(absl::StrReplaceAll(sample, {{"\n", "\r"}})),
            RulesOf(sample));
  EXPECT_EQ(RulesOf(Utf16(sample)), RulesOf(sample));
}

TEST(TraceFormat, UnknownFieldsOfAnyTypeChangeNothing) {
  const std::string sample = Sample("version-1-soft-roce.trace");
  const std::string unknown = absl::StrCat(
      R"({"a":true,"b":null,"c":-1.5e3,"d":123456789012345678901234567890,)",
      R"("e":{"kind":"x","errno":"EIO","f":[1,{"t":-1}]},"g":)",
      std::string(500, '['), std::string(500, ']'), ",");
  EXPECT_EQ(RulesOf(absl::StrReplaceAll(sample, {{"{", unknown}})),
            RulesOf(sample));
}

TEST(TraceFormat, EveryStringSurvivesOrBecomesValid) {
  StringTraceWriter writer;
  const std::string odd("\"\\\n\t\0\x1b/\xc3\xa9\xf0\x9f\x98\x80", 13);
  const TraceField fields[] = {
      {"odd", absl::string_view(odd)},
      {"broken", absl::string_view("a\xff\xed\xa0\x80")},
      {"least", INT64_MIN},
      {"most", INT64_MAX}};
  writer.Write({5, "h", "later", fields});
  const faults::Trace trace =
      ParseTrace(writer.text() + R"({"t":1,"kind":"\ud83d\ude00\u00e9"})")
          .value();
  EXPECT_EQ(trace.lines[0].Text("odd"), odd);
  EXPECT_EQ(trace.lines[0].Text("broken"), "a\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(trace.lines[0].Number("least"), INT64_MIN);
  EXPECT_EQ(trace.lines[0].Number("most"), INT64_MAX);
  EXPECT_EQ(trace.lines[1].kind(), "\xf0\x9f\x98\x80\xc3\xa9");
}

TEST(TraceFormat, ATraceCutAnywhereIsReadToItsLastWholeLine) {
  const std::string line =
      R"({"t":1,"host":"a\u00e9","kind":"call","call":12})";
  const std::string whole = absl::StrCat(kTraceHeader, line, "\n");
  for (size_t length = 1; length < line.size(); ++length) {
    const faults::Trace trace =
        ParseTrace(whole + line.substr(0, length)).value();
    EXPECT_EQ(trace.lines.size(), 1);
    EXPECT_TRUE(trace.cut_off);
  }
  EXPECT_EQ(ParseTrace(whole + line)->lines.size(), 2);
}

TEST(TraceFormat, TracesMayBeCutOffOrJoinedInAnyEncoding) {
  const std::string line = "{\"t\":1,\"kind\":\"call\"}\n";
  const std::string plain = absl::StrCat(kTraceHeader, line, line);
  const std::string forms[] = {plain, "\xef\xbb\xbf" + plain, Utf16(plain)};
  for (const std::string& first : forms) {
    const std::string cut = first.substr(0, first.size() - 7);
    EXPECT_EQ(ParseTrace(cut).value().lines.size(), 1);
    EXPECT_TRUE(ParseTrace(cut).value().cut_off);
    for (const std::string& second : forms) {
      EXPECT_EQ(ParseTrace(first + second).value().lines.size(), 4);
      EXPECT_TRUE(absl::StartsWith(RefusalOf(cut + second),
                                   "trace:3: another trace begins inside"));
    }
  }
}

TEST(TraceFormat, AKnownFieldOfTheWrongTypeIsRefusedByName) {
  for (const char* value :
       {"1.5", "true", "[1]", "{}", "99999999999999999999"}) {
    const auto refusal = [&](const char* kind) {
      return RefusalOf(absl::StrCat(kTraceHeader, R"({"t":1,"bytes":)", value,
                                    R"(,"qp":"","kind":")", kind, "\"}\n"));
    };
    EXPECT_EQ(refusal("completion"),
              "trace:2: \"bytes\" is neither a 64-bit integer nor a string");
    EXPECT_EQ(refusal("event"), "");
    EXPECT_EQ(refusal("later"), "");
  }
}

TEST(TraceSummary, OneContextOfADeviceIsLeftToRdmaCm) {
  std::string trace(kTraceHeader);
  for (const char* number : {"1", "2"}) {
    trace += absl::StrReplaceAll(
        R"({"t":0,"kind":"call","verb":"open_device"}
{"t":0,"kind":"return","made":"contextN","dev":"sim0"}
{"t":0,"kind":"call","verb":"query_device","context":"contextN"}
{"t":0,"kind":"return"}
)",
        {{"N", number}});
  }
  EXPECT_TRUE(absl::EndsWith(faults::Summary(Read(trace)).at(0),
                             " 2 never destroyed."));
  const auto lines =
      faults::Summary(Read(trace + R"({"t":0,"kind":"cm_call"})"));
  EXPECT_TRUE(absl::EndsWith(lines.at(0), " 1 never destroyed."));
  EXPECT_TRUE(absl::StrContains(lines.at(1), "1 context that librdmacm"));
}

TEST(TraceFormat, RefusalsNameTheLineAndTheCause) {
  const std::string header(kTraceHeader);
  EXPECT_EQ(
      RefusalOf("{\"faultline_trace\":2,\"hosts\":[]}\n"),
      "trace:1: this trace has format version 2, and this Faultline reads "
      "up to version 1: use a newer release");
  EXPECT_EQ(RefusalOf(""), "trace:1: the trace is empty");
  EXPECT_TRUE(absl::StrContains(RefusalOf("NCCL WARN\n"), "from-log"));
  EXPECT_TRUE(absl::StrContains(RefusalOf("\x1f\x8b\x08"), "zcat"));
  EXPECT_EQ(
      RefusalOf(header + "\n" + R"({"t":1.5,"kind":"call"})" + "\n"),
      "trace:3: \"t\" must be the nanoseconds since the start of the run");
  EXPECT_EQ(RefusalOf(header + "{\"t\":x}\n"),
            "trace:2: not JSON at column 6: Invalid value.");
  EXPECT_EQ(RefusalOf(header + "{}" + '\0' + "{}\n"),
            "trace:2: not JSON at column 3: a zero byte");
  EXPECT_EQ(RefusalOf(header + "[{}]\n"),
            "trace:2: a line must be one JSON object, of at most 64 fields");
  EXPECT_EQ(RefusalOf(header + "{\"t\":1}\n"), "trace:2: no \"kind\"");
  EXPECT_EQ(RefusalOf(header +
                      std::string(faults::kMaxTraceLineBytes + 1, '[') + "\n"),
            "trace:2: a line may be at most 1 MiB");
}

// Changes one line of `lines`: its place, one of its values, or one byte.
void Mutate(std::vector<std::string>& lines, uint64_t& state) {
  const auto below = [&state](size_t bound) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state >> 33) % bound;
  };
  static constexpr absl::string_view kValues[] = {"0",
                                                  "-1",
                                                  "255",
                                                  "4294967295",
                                                  "9223372036854775807",
                                                  "-9223372036854775808",
                                                  "\"\"",
                                                  "\"ERR\"",
                                                  "\"EBUSY\"",
                                                  "\"host0/qp1\"",
                                                  "\"host0/cq1\"",
                                                  "\"host0/context1\"",
                                                  "\"destroy_qp\"",
                                                  "\"create_ah\"",
                                                  "\"post_send\"",
                                                  "\"completion\"",
                                                  "\"event\"",
                                                  "\"DEVICE_FATAL\"",
                                                  "\"return\""};
  std::string& line = lines[1 + below(lines.size() - 1)];
  if (line.empty()) return;
  const size_t way = below(12);
  if (way == 0) {
    line[below(line.size())] = static_cast<char>(below(256));
  } else if (way < 3) {
    line.swap(lines[1 + below(lines.size() - 1)]);
  } else if (way < 5) {
    line.clear();
  } else if (const size_t key = line.find("\":", below(line.size()));
             key != std::string::npos) {
    const size_t value = key + 2;
    line.replace(value, line.find_first_of(",}", value) - value,
                 std::string(kValues[below(std::size(kValues))]));
  }
}

TEST(TraceFormat, DamagedTracesAreRefusedOrGiveValidPlans) {
  const char* longer = std::getenv("FAULTLINE_FUZZ_RUNS");
  const uint64_t runs = longer == nullptr ? 200 : std::stoull(longer);
  const std::string samples[] = {Sample("version-1-soft-roce.trace"),
                                 Sample("version-1-simulator.trace")};
  uint64_t accepted = 0;
  for (uint64_t seed = 0; seed < runs; ++seed) {
    SCOPED_TRACE(seed);
    std::vector<std::string> lines = absl::StrSplit(samples[seed % 2], '\n');
    uint64_t state = seed;
    for (uint64_t i = 0; i <= seed % 7; ++i) Mutate(lines, state);
    const auto recording =
        faults::Recording::From(ParseTrace(absl::StrJoin(lines, "\n")));
    if (!recording.ok()) {
      EXPECT_TRUE(absl::StartsWith(recording.status().message(), "trace:"));
      continue;
    }
    const absl::StatusOr<faults::Diagnosis> diagnosis =
        faults::Diagnose(*recording);
    if (!diagnosis.ok()) continue;
    ++accepted;
    const faults::Plan plan = faults::PlanFromTrace(*recording, *diagnosis);
    const auto parsed = faults::ParsePlan(faults::FormatPlan(plan));
    EXPECT_TRUE(parsed.ok() && *parsed == plan)
        << parsed.status() << faults::FormatPlan(plan);
    EXPECT_FALSE(faults::TellStory(*recording, *diagnosis).empty());
    EXPECT_FALSE(faults::TellReplay(*recording, *diagnosis).empty());
    EXPECT_TRUE(absl::EndsWith(faults::TimelinePage(*recording, *diagnosis),
                               "</html>\n"));
    faults::PacketCapture(recording->trace()).IgnoreError();
  }
  EXPECT_GT(accepted, runs / 3);
}

// The base transport header of each frame, in hexadecimal.
std::vector<std::string> TransportHeaders(absl::string_view capture) {
  constexpr size_t kFileHeader = 24;
  constexpr size_t kFrameHeader = 16;
  constexpr size_t kEthernetIpv4Udp = 42;
  std::vector<std::string> headers;
  for (capture.remove_prefix(kFileHeader); !capture.empty();) {
    headers.push_back(absl::BytesToHexString(
        capture.substr(kFrameHeader + kEthernetIpv4Udp, 12)));
    const size_t length = static_cast<uint8_t>(capture[10]) * size_t{256} +
                          static_cast<uint8_t>(capture[11]);
    capture.remove_prefix(kFrameHeader + length);
  }
  return headers;
}

TEST(PacketCapture, AWholeMessageIsCutAtItsMtuAndItsPsnWraps) {
  const faults::Trace trace =
      ParseTrace(
          absl::StrCat(
              kTraceHeader,
              R"({"t":1,"host":"a","kind":"packet","to":"b","qpn":3,"dest_qpn":9,"opcode":11,)"
              R"("psn":16777214,"bytes":2049,"mtu":1024})"))
          .value();
  EXPECT_EQ(TransportHeaders(faults::PacketCapture(trace).value()),
            std::vector<std::string>({"0600ffff0000000900fffffe",
                                      "0700ffff0000000900ffffff",
                                      "0930ffff0000000900000000"}));
}

TEST(PacketCapture, RefusesATraceWithNoPacketsOrTooMany) {
  EXPECT_FALSE(
      faults::PacketCapture(ParseTrace(std::string(kTraceHeader)).value())
          .ok());
  const faults::Trace huge =
      ParseTrace(
          absl::StrCat(
              kTraceHeader,
              R"({"t":1,"kind":"packet","opcode":4,"bytes":2000000000,"mtu":256})"))
          .value();
  EXPECT_TRUE(absl::StrContains(faults::PacketCapture(huge).status().message(),
                                "at most"));
}

}  // namespace
}  // namespace faultline::field
