#include "faults/testing/replay.h"

#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/format.h"
#include "faults/testing/matrix.h"
#include "faults/testing/matrix_subject.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline::faults {
namespace {

absl::StatusOr<const Matrix*> MatrixToReplay(const std::string& name) {
  const std::vector<Matrix>& all = RegisteredMatrices();
  if (name.empty() && all.size() == 1) return &all.front();
  if (const Matrix* matrix = FindMatrix(name)) return matrix;
  std::string message =
      name.empty() ? "say which matrix to replay, with one of:"
                   : absl::StrCat("there is no matrix ", name, "; there are:");
  for (const Matrix& matrix : all) {
    absl::StrAppend(&message, "\n  --replay=", matrix.full_name());
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::StatusOr<bool> ReplayPlan(const Matrix& matrix, const Plan& given,
                                TraceSink* trace, bool enforce_expectations) {
  absl::StatusOr<MatrixSubject> subject = MatrixSubject::Create(
      matrix, {.rules_must_fire = true,
               .enforce_expectations = enforce_expectations,
               .capture_stacks = true,
               .trace = trace});
  if (!subject.ok()) return subject.status();

  const Plan plan = subject->Complete(given);
  absl::PrintF("Replaying %s with:\n%s\n", matrix.full_name(),
               FormatPlan(plan));
  std::fflush(stdout);
  const absl::StatusOr<RunResult> result = subject->Run(plan, {});
  std::fflush(stdout);  // What the scenario printed comes before its findings.
  if (!result.ok()) return result.status();
  for (const sim::Finding& finding : result->findings) {
    absl::FPrintF(stderr, "%s\n", finding.ToString());
  }
  if (!result->clean_failure.empty()) {
    absl::PrintF("%s: %s\n",
                 result->findings.empty() ? "Failed cleanly" : "The job failed",
                 result->clean_failure);
  } else if (result->findings.empty()) {
    absl::PrintF("Recovered.\n");
  }
  return result->findings.empty();
}

absl::StatusOr<bool> ReplayCell(const MatrixFlags& flags) {
  if (flags.replay.empty() && !flags.plan.has_text() &&
      !flags.plan.device.empty()) {
    absl::FPrintF(stderr,
                  "faultline: --device replays one cell; to search on that "
                  "device, use --profiles=%s\n",
                  flags.plan.device);
  }
  const absl::StatusOr<const Matrix*> matrix = MatrixToReplay(flags.replay);
  if (!matrix.ok()) return matrix.status();
  absl::StatusOr<Plan> given = flags.plan.Load();
  if (!given.ok()) return given.status();
  if (given->device.empty()) given->device = flags.profiles.front();
  std::unique_ptr<FileTraceWriter> trace;
  if (!flags.trace.empty()) {
    auto created = FileTraceWriter::Create(flags.trace);
    if (!created.ok()) return created.status();
    trace = *std::move(created);
  }
  absl::StatusOr<bool> clean =
      ReplayPlan(**matrix, *given, trace.get(), flags.expect);
  if (trace != nullptr && !trace->status().ok()) return trace->status();
  return clean;
}

}  // namespace faultline::faults
