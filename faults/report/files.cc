// The report as files.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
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
#include "faults/search/stable_hash.h"

namespace faultline::faults {
namespace {

absl::Status CannotWrite(const std::string& path) {
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path, ": ", std::strerror(errno)));
}

absl::Status WriteFile(const std::string& path, absl::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return CannotWrite(path);
  const bool whole =
      std::fwrite(text.data(), 1, text.size(), file) == text.size();
  return std::fclose(file) == 0 && whole ? absl::OkStatus() : CannotWrite(path);
}

std::string FileNameOf(absl::string_view name) {
  std::string safe(name);
  for (char& c : safe) {
    if (!absl::ascii_isalnum(c) && c != '.' && c != '-') c = '_';
  }
  return safe;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> WriteReport(
    const SearchResult& result, const ReportOptions& options,
    std::string directory, absl::string_view name) {
  const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  if (directory.empty() && outputs != nullptr) directory = outputs;
  std::vector<std::string> paths;
  if (directory.empty()) return paths;
  const std::string stem = absl::StrCat(directory, "/", FileNameOf(name));
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    return absl::UnavailableError(
        absl::StrCat("cannot write ", directory, ": ", error.message()));
  }
  absl::Status status = WriteFile(stem + ".html", FormatHtml(result, options));
  for (const Failure& failure : result.failures) {
    const sim::Finding& finding = failure.findings.front();
    const absl::string_view kind = sim::FindingKindName(finding.kind);
    Plan plan = failure.plan;
    paths.push_back(absl::StrFormat("%s.%s-%08x.plan", stem, kind,
                                    StableHash(FormatPlan(plan)) >> 32));
    plan.comment = absl::StrCat(
        kind, ": ", finding.message.substr(0, finding.message.find('\n')));
    status.Update(WriteFile(paths.back(), FormatPlan(plan)));
  }
  if (!status.ok()) return status;
  return paths;
}

}  // namespace faultline::faults
