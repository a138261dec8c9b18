#include "faults/search/cell_runner.h"

#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/format.h"
#include "faults/search/catalog.h"
#include "faults/search/choice_log.h"
#include "faults/search/random_plans.h"
#include "faults/search/signature.h"
#include "faults/search/workers.h"
#include "stacks/call_stack.h"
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
  const std::pair<std::string, std::string> words =
      absl::StrSplit(job.last_words, absl::MaxSplits('\0', 1));
  CellResult result =
      DecodeCellResult(words.second).value_or(CellResult{.findings = {{}}});
  result.timed_out = timed_out;
  sim::Finding& finding = result.findings.back();
  finding.kind = timed_out ? sim::FindingKind::kHang : sim::FindingKind::kCrash;
  finding.details = std::string(absl::StripTrailingAsciiWhitespace(job.bytes));
  finding.label = std::string(CauseIn(job.bytes));
  if (!words.first.empty()) {
    using Use = sim::FindingStack::Use;
    finding.stacks.insert(finding.stacks.begin(),
                          {timed_out ? "stopped at" : "crashed at", words.first,
                           timed_out ? Use::kFunction : Use::kLines});
  }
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
  return result;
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

// An assertion and a corrupt heap reach abort() through other functions.
bool IsDeliberateAbort(const sim::Finding& finding) {
  if (finding.kind != sim::FindingKind::kCrash || finding.check != "signal" ||
      finding.code != SIGABRT || finding.stacks.empty()) {
    return false;
  }
  const auto inside = stacks::Symbolize(finding.stacks[0].addresses).inside;
  return inside && inside->function == "abort";
}

std::string JournalKeyOf(const Plan& plan, const CellBatch& batch) {
  return absl::StrCat(batch.run.log_sites, batch.run.total_sites,
                      batch.needs_a_fault, FormatPlan(plan));
}

}  // namespace

CellResult CellRunner::Summarize(const Plan& plan, const CellBatch& batch,
                                 absl::StatusOr<RunResult> ran) const {
  const RunOptions& run = batch.run;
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
  if (run.total_sites) {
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
  if (!result.findings.empty()) result.firings = std::move(ran->log.firings);
  if (!reached || lacks_a_fault) {
    result.outcome = CellOutcome::kNotReached;
  } else if (!result.clean_failure.empty()) {
    result.outcome = CellOutcome::kFailedCleanly;
  }
  return result;
}

void CellRunner::Judge(const Plan& plan, CellResult& result,
                       bool for_good) const {
  std::erase_if(result.findings, [&](const sim::Finding& finding) {
    if (options_.handled_abort && !finding.faults.empty() &&
        IsDeliberateAbort(finding)) {
      result.outcome = CellOutcome::kFailedCleanly;
      result.clean_failure = "it called abort()";
      return true;
    }
    KnownFindings* const known = options_.known;
    if (known == nullptr) return false;
    const std::optional<size_t> entry =
        for_good ? known->Accept(finding, plan) : known->Find(finding, plan);
    if (!entry) return false;
    result.known.insert(*entry);
    if (finding.ends_the_run()) result.outcome = CellOutcome::kKnown;
    return true;
  });
  if (!result.findings.empty()) result.outcome = CellOutcome::kFinding;
  PutRootLeakFirst(result.findings);
}

void CellRunner::Announce(const Plan& plan, CellResult result) {
  Judge(plan, result, /*for_good=*/false);
  if (result.findings.empty() ||
      !announced_.insert(SignatureOf(result.findings)).second) {
    return;
  }
  progress_.failures = announced_.size();
  SearchProgress news = progress_;
  news.found = &result.findings.front();
  if (options_.progress) options_.progress(news);
}

bool CellRunner::OutOfTime() const {
  return absl::Now() >=
         deadline_ - (announced_.empty() ? absl::ZeroDuration() : reserve_);
}

absl::Status CellRunner::RunInWorkers(const CellBatch& batch,
                                      const std::vector<size_t>& cells,
                                      PlanMaker plan_of, OnResult on_result) {
  WorkerOptions workers = options_.workers;
  if (batch.one_worker) workers.jobs = 1;
  std::vector<ChoiceLog> logs;
  while (batch.log_choices && logs.size() < cells.size()) {
    absl::StatusOr<ChoiceLog> log = ChoiceLog::Create();
    if (!log.ok()) return log.status();
    logs.push_back(*std::move(log));
  }
  std::function<std::string()> salvage;
  const auto run = [&](size_t job, std::string& bytes) {
    const Plan plan = plan_of(cells[job]);
    std::function<RunResult()> so_far;
    salvage = [&] {
      std::string last_words;
      if (!so_far) return last_words;
      CellResult result = Summarize(plan, batch, so_far());
      EncodeCellResult(result, last_words);
      return last_words;
    };
    RunOptions options = batch.run;
    options.choice_log = batch.log_choices ? &logs[job] : nullptr;
    options.past_findings = options_.known != nullptr || options_.handled_abort;
    options.salvage = &so_far;
    CellResult result = Summarize(plan, batch, subject_.Run(plan, options));
    salvage = nullptr;
    EncodeCellResult(result, bytes);
    // A failed cell may have left locks held or memory overwritten.
    return result.findings.empty() || !subject_.runs_in_worker();
  };
  absl::Status status;
  const auto take = [&](size_t job, const JobResult& ended) {
    absl::StatusOr<CellResult> result = ResultOf(ended, workers.cell_timeout);
    status.Update(result.status());
    if (!result.ok()) return;
    if (batch.log_choices) result->workload = logs[job].Read();
    on_result(cells[job], *std::move(result));
  };
  const auto tick = [&] {
    if (options_.progress) options_.progress(progress_);
    return status.ok() && !OutOfTime();
  };
  const absl::Status ran =
      RunJobs({.count = cells.size(),
               .run = run,
               .salvage = subject_.runs_in_worker() ? &salvage : nullptr,
               .on_result = take,
               .tick = tick},
              workers);
  return status.ok() ? ran : status;
}

absl::StatusOr<std::vector<CellResult>> CellRunner::Run(const CellBatch& batch,
                                                        PlanMaker plan_of) {
  std::vector<std::optional<CellResult>> ended(batch.cells);
  const bool journals = journal_ && batch.explores;
  absl::Status status;
  const auto finish = [&](size_t cell, CellResult result, bool is_new) {
    ++progress_.done;
    if (journals && is_new) {
      status.Update(journal_->Add(JournalKeyOf(plan_of(cell), batch), result));
    }
    if (batch.explores && !result.findings.empty()) {
      Announce(plan_of(cell), result);
    }
    ended[cell] = std::move(result);
  };
  std::vector<size_t> to_run;
  for (size_t cell = 0; cell < batch.cells; ++cell) {
    std::optional<CellResult> earlier;
    if (journals) earlier = journal_->Find(JournalKeyOf(plan_of(cell), batch));
    if (!earlier) to_run.push_back(cell);
    if (earlier) finish(cell, *std::move(earlier), /*is_new=*/false);
  }
  resumed_ += batch.cells - to_run.size();

  // Stacks would double the cost of the many cells that pass.
  std::map<size_t, CellResult> without_stacks;
  const bool lacks_stacks = subject_.runs_in_worker() && !batch.run.stacks;
  status.Update(
      RunInWorkers(batch, to_run, plan_of, [&](size_t cell, CellResult result) {
        if (lacks_stacks && !result.findings.empty() && !result.timed_out) {
          without_stacks[cell] = std::move(result);
        } else {
          finish(cell, std::move(result), /*is_new=*/true);
        }
      }));
  if (status.ok() && !without_stacks.empty()) {
    CellBatch again = batch;
    again.run.stacks = true;
    to_run.clear();
    for (const auto& [cell, result] : without_stacks) to_run.push_back(cell);
    const absl::Time deadline =
        std::exchange(deadline_, absl::InfiniteFuture());
    status.Update(RunInWorkers(
        again, to_run, plan_of, [&](size_t cell, CellResult result) {
          if (result.findings.empty()) result = std::move(without_stacks[cell]);
          finish(cell, std::move(result), /*is_new=*/true);
        }));
    deadline_ = deadline;
  }
  if (!status.ok()) return status;

  std::vector<CellResult> results;
  for (std::optional<CellResult>& result : ended) {
    if (!result) break;
    if (!result->findings.empty()) {
      Judge(plan_of(results.size()), *result, /*for_good=*/true);
    }
    results.push_back(*std::move(result));
  }
  return results;
}

}  // namespace faultline::faults
