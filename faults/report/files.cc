// The report as files.
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/format.h"
#include "faults/report/report.h"
#include "faults/report/results.h"
#include "faults/report/summary.h"
#include "faults/search/stable_hash.h"
#include "faults/trace/diagnosis.h"
#include "faults/trace/recording.h"
#include "faults/trace/timeline.h"
#include "faults/trace/trace.h"
#include "text/output_file.h"

namespace faultline::faults {
namespace {

std::string FileNameOf(absl::string_view name) {
  std::string safe(name);
  for (char& c : safe) {
    if (!absl::ascii_isalnum(c) && c != '.' && c != '-') c = '_';
  }
  return safe;
}

// Empty if it has no trace, or one that is too large to draw.
std::string TimelineOf(const Failure& failure, const std::string& source) {
  const absl::StatusOr<Recording> recording =
      Recording::From(ParseTrace(failure.trace, source));
  if (!recording.ok()) return "";
  const absl::StatusOr<Diagnosis> diagnosis = Diagnose(*recording);
  return diagnosis.ok() ? TimelinePage(*recording, *diagnosis) : "";
}

}  // namespace

absl::StatusOr<std::string> PrepareReport(std::string directory,
                                          absl::string_view name) {
  const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  if (directory.empty() && outputs != nullptr) directory = outputs;
  if (directory.empty()) return directory;
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    return absl::UnavailableError(
        absl::StrCat("cannot write ", directory, ": ", error.message()));
  }
  return absl::StrCat(directory, "/", FileNameOf(name));
}

absl::StatusOr<std::vector<std::string>> WriteReport(
    const SearchResult& result, const ReportOptions& options,
    std::string directory, absl::string_view name) {
  const absl::StatusOr<std::string> stem =
      PrepareReport(std::move(directory), name);
  if (!stem.ok()) return stem.status();
  std::vector<std::string> paths;
  if (stem->empty()) return paths;
  absl::Status status;
  std::vector<std::string> timelines;
  for (const Failure& failure : result.failures) {
    Plan plan = failure.plan;
    const std::string path = absl::StrFormat(
        "%s.%s-%08x", *stem, sim::FindingKindName(failure.findings[0].kind),
        StableHash(FormatPlan(plan)) >> 32);
    plan.comment = Headline(failure.findings[0]);
    status.Update(
        WriteOutput(paths.emplace_back(path + ".plan"), FormatPlan(plan)));

    const std::string file = path.substr(path.rfind('/') + 1);
    const std::string timeline = TimelineOf(failure, file + ".jsonl");
    timelines.push_back(timeline.empty() ? "" : file + ".html");
    if (timeline.empty()) continue;
    status.Update(WriteOutput(path + ".jsonl", failure.trace));
    status.Update(WriteOutput(path + ".html", timeline));
  }
  status.Update(
      WriteOutput(*stem + ".html", FormatHtml(result, options, timelines)));
  status.Update(WriteOutput(*stem + ".json", FormatJson(result, options)));
  status.Update(WriteOutput(*stem + ".xml", FormatJunit(result, options)));
  if (!status.ok()) return status;
  return paths;
}

}  // namespace faultline::faults
