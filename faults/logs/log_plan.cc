#include "faults/logs/log_plan.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "faults/logs/failure_reader.h"
#include "faults/logs/line_reader.h"
#include "faults/logs/rule_writer.h"
#include "text/input_file.h"

namespace faultline::faults {
namespace {

constexpr size_t kLongestQuote = 400;

// A field that only one of the two gives does not tell them apart.
bool Agrees(int a, int b, int unknown) {
  return a == b || a == unknown || b == unknown;
}

bool IsSameFailure(const LoggedFailure& a, const LoggedFailure& b) {
  return a.call == b.call && a.status == b.status && a.event == b.event &&
         a.cm_event == b.cm_event && Agrees(a.to, b.to, kAny) &&
         Agrees(a.error, b.error, 0) && Agrees(a.queue, b.queue, kAny);
}

}  // namespace

absl::Status LogPlanner::ReadFile(const std::string& path,
                                  const Progress& progress) {
  FailureReader failures(
      std::bind_front(&LogPlanner::Add, this, path == "-" ? "<stdin>" : path));
  LineReader lines(std::bind_front(&FailureReader::Read, &failures));
  absl::Status fed;
  uint64_t done = 0;
  absl::Status status =
      ReadInputInPieces(path, [&](absl::string_view bytes, uint64_t size) {
        fed = lines.Feed(bytes);
        if (progress) progress(done += bytes.size(), size);
        return fed.ok();
      });
  status.Update(fed);
  status.Update(lines.Finish());
  failures.Finish();
  return status;
}

void LogPlanner::Add(absl::string_view name, const LoggedFailure& failure,
                     uint64_t line, absl::string_view words) {
  const auto source = [&] {
    return absl::StrCat(absl::StrReplaceAll(name, {{"\n", "?"}}), ":", line,
                        ": ", words.substr(0, kLongestQuote),
                        words.size() > kLongestQuote ? "..." : "");
  };
  const auto known = std::ranges::find_if(failures_, [&](const Entry& entry) {
    return IsSameFailure(entry.failure, failure);
  });
  if (known != failures_.end()) {
    ++known->repeats;
    if (failure.Detail() > known->failure.Detail()) {
      known->failure = failure;
      known->source = source();
    }
  } else if (failures_.size() < kMostFailures) {
    failures_.push_back({failure, source()});
  } else {
    ++omitted_;
  }
}

Plan LogPlanner::MakePlan() const {
  Plan plan;
  for (const Entry& entry : failures_) {
    std::string source = entry.source;
    if (entry.repeats > 0) {
      absl::StrAppend(&source, "\n(and ", entry.repeats, " more like it)");
    }
    AddRuleFor(entry.failure, std::move(source), plan.rules);
  }
  if (LacksCause(plan)) {
    plan.comment =
        absl::StrCat("Nothing is injected, because ", kCauseIsMissing, ".");
  } else if (!plan.rules.empty()) {
    plan.comment =
        "Each rule hits every host; narrow it with host=. Causes after the "
        "first are\noptional, since the first may stop the program.";
  }
  if (omitted_ != 0) {
    absl::StrAppend(&plan.comment, "\n", omitted_,
                    " more lines were left out: the limit is ", kMostFailures,
                    " different failures.");
  }
  return plan;
}

bool LogPlanner::LacksCause(const Plan& plan) {
  return !plan.rules.empty() && std::ranges::all_of(plan.rules, &Rule::expect);
}

}  // namespace faultline::faults
