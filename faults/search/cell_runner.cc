#include "faults/search/cell_runner.h"

#include <sys/wait.h>

#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/format.h"
#include "faults/search/catalog.h"
#include "faults/search/choice_log.h"
#include "faults/search/random_plans.h"
#include "faults/search/workers.h"
#include "verbs_sim/world/thread_guard.h"

namespace faultline::faults {
namespace {

// The line in which a sanitizer or an assertion says what went wrong.
absl::string_view CauseIn(absl::string_view output) {
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    if (absl::StartsWith(line, "SUMMARY: ") ||
        line == sim::kForeignThreadMessage ||
        absl::StrContains(line, ": runtime error: ") ||
        absl::StrContains(line, ": Assertion `")) {
      return line;
    }
  }
  return {};
}

CellResult ResultOfDeath(const JobResult& job, absl::Duration timeout) {
  const bool timed_out = job.end == JobResult::End::kTimedOut;
  sim::Finding finding = {
      .kind = timed_out ? sim::FindingKind::kHang : sim::FindingKind::kCrash,
      .details = std::string(absl::StripTrailingAsciiWhitespace(job.bytes)),
      .label = std::string(CauseIn(job.bytes))};
  if (timed_out) {
    finding.check = "cell-timeout";
    finding.message = absl::StrCat(
        "the cell spun or blocked outside the simulator, and was killed (the "
        "limit is ",
        absl::FormatDuration(timeout), " of CPU time)");
  } else if (WIFSIGNALED(job.wait_status)) {
    finding.check = "signal";
    finding.code = WTERMSIG(job.wait_status);
    finding.message =
        absl::StrCat("the cell's process died: ", strsignal(finding.code));
  } else {
    finding.check = "exit";
    finding.code = WEXITSTATUS(job.wait_status);
    finding.message =
        absl::StrCat("the cell's process exited with status ", finding.code);
  }
  if (!finding.label.empty()) finding.message += ": " + finding.label;
  return {.outcome = CellOutcome::kFinding,
          .findings = {std::move(finding)},
          .timed_out = timed_out};
}

absl::StatusOr<CellResult> ResultOf(const JobResult& job,
                                    absl::Duration timeout) {
  if (job.end != JobResult::End::kReturned) return ResultOfDeath(job, timeout);
  std::optional<CellResult> result = DecodeCellResult(job.bytes);
  if (!result.has_value()) {
    return absl::DataLossError("a worker process sent a damaged result");
  }
  if (result->error_code != absl::StatusCode::kOk) {
    return absl::Status(result->error_code, result->error_message);
  }
  return *std::move(result);
}

}  // namespace

CellResult CellRunner::RunOne(const Plan& plan, const CellBatch& batch,
                              ChoiceLog* choice_log) {
  RunOptions run = batch.run;
  run.choice_log = choice_log;
  absl::StatusOr<RunResult> ran = subject_.Run(plan, run);
  if (!ran.ok()) {
    return {.error_code = ran.status().code(),
            .error_message = std::string(ran.status().message())};
  }
  // Only a run that nothing has cut short shows which hosts there are, and only
  // if no other workload could have more.
  if (run.log_sites && ran->choices == 0 && ran->findings.empty() &&
      ran->log.firings.empty() && ran->clean_failure.empty() &&
      plan == options_.base) {
    if (auto absent = AbsentHosts(plan, ran->log); !absent.empty()) {
      return {.error_code = absl::StatusCode::kInvalidArgument,
              .error_message = std::move(absent.front())};
    }
  }
  CellResult result = {.findings = std::move(ran->findings),
                       .clean_failure = std::move(ran->clean_failure),
                       .matches = std::move(ran->log.matches),
                       .trace = std::move(ran->trace),
                       .doubts = std::move(ran->doubts),
                       .choices = ran->choices};
  const size_t first_fault = options_.base.rules.size();
  if (run.log_sites) {
    result.sites = ListSites(ran->log, first_fault, options_.samples_per_site);
  }
  if (run.total_sites && result.findings.empty()) {
    result.random_faults = FormatPlan(
        {.rules = RandomFaultsFor(plan, ran->log.site_totals, options_)});
  }
  bool reached = true;
  bool lacks_a_fault = batch.needs_a_fault;
  ran->log.hits.resize(plan.rules.size());
  for (size_t i = 0; i < plan.rules.size(); ++i) {
    const std::optional<FaultKind> kind = KindOf(plan.rules[i]);
    if (!kind.has_value()) continue;
    if (ran->log.hits[i] != 0) {
      result.fired[static_cast<size_t>(*kind)] += ran->log.hits[i];
      if (i >= first_fault) lacks_a_fault = false;
    } else if (i >= first_fault && !plan.rules[i].optional) {
      reached = false;
    }
  }
  result.hits = std::move(ran->log.hits);
  if (!result.findings.empty()) {
    result.outcome = CellOutcome::kFinding;
    result.firings = std::move(ran->log.firings);
  } else if (!reached || lacks_a_fault) {
    result.outcome = CellOutcome::kNotReached;
  } else if (!result.clean_failure.empty()) {
    result.outcome = CellOutcome::kFailedCleanly;
  }
  return result;
}

absl::StatusOr<std::vector<CellResult>> CellRunner::Run(const CellBatch& batch,
                                                        PlanMaker plan_of) {
  WorkerOptions workers = options_.workers;
  if (batch.one_worker) workers.jobs = 1;
  std::vector<ChoiceLog> logs;
  while (batch.log_choices && logs.size() < batch.cells) {
    absl::StatusOr<ChoiceLog> log = ChoiceLog::Create();
    if (!log.ok()) return log.status();
    logs.push_back(*std::move(log));
  }
  const uint64_t done_before = progress_.done;
  absl::StatusOr<std::vector<JobResult>> jobs = RunJobs(
      batch.cells,
      [&](size_t index, std::string& bytes) {
        CellResult result = RunOne(plan_of(index), batch,
                                   batch.log_choices ? &logs[index] : nullptr);
        EncodeCellResult(result, bytes);
        // A failed cell may have left locks held or memory overwritten.
        return result.findings.empty();
      },
      workers,
      [&](size_t ended) {
        progress_.done = done_before + ended;
        if (options_.progress) options_.progress(progress_);
      });
  if (!jobs.ok()) return jobs.status();

  std::vector<CellResult> results;
  results.reserve(jobs->size());
  for (const JobResult& job : *jobs) {
    absl::StatusOr<CellResult> result = ResultOf(job, workers.cell_timeout);
    if (!result.ok()) return result.status();
    if (batch.log_choices) result->workload = logs[results.size()].Read();
    results.push_back(*std::move(result));
  }
  return results;
}

}  // namespace faultline::faults
