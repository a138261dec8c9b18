#include "faults/logs/log_plan.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "faults/logs/failure_reader.h"
#include "faults/logs/line_reader.h"
#include "faults/logs/rule_writer.h"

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

absl::Status ReadFailures(FailureReader::Sink sink,
                          absl::FunctionRef<absl::Status(LineReader&)> feed) {
  FailureReader failures(std::move(sink));
  LineReader lines([&](absl::string_view line, uint64_t number) {
    failures.Read(line, number);
  });
  absl::Status status = feed(lines);
  failures.Finish();
  return status;
}

}  // namespace

absl::Status LogPlanner::ReadFile(const std::string& path,
                                  const Progress& progress) {
  const std::string name = path == "-" ? "<stdin>" : path;
  return ReadFailures(
      [&](auto... found) { Add(name, found...); },
      [&](LineReader& lines) { return ReadLines(path, lines, progress); });
}

absl::Status LogPlanner::ReadBytes(absl::string_view name,
                                   absl::string_view bytes) {
  return ReadFailures([&](auto... found) { Add(name, found...); },
                      [&](LineReader& lines) {
                        absl::Status status = lines.Feed(bytes);
                        status.Update(lines.Finish());
                        return status;
                      });
}

void LogPlanner::Add(absl::string_view name, const LoggedFailure& failure,
                     uint64_t line, absl::string_view words) {
  const auto source = [&] {
    return absl::StrCat(absl::StrReplaceAll(name, {{"\n", "?"}}), ":", line,
                        ": ", words.substr(0, kLongestQuote),
                        words.size() > kLongestQuote ? "..." : "");
  };
  const auto known =
      std::find_if(failures_.begin(), failures_.end(), [&](const Entry& entry) {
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
  RuleWriter writer;
  for (const Entry& entry : failures_) {
    writer.Add(entry.failure,
               entry.repeats == 0
                   ? entry.source
                   : absl::StrCat(entry.source, "\n(and ", entry.repeats,
                                  " more like it)"));
  }
  Plan plan;
  plan.rules = std::move(writer).Finish();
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
  return !plan.rules.empty() &&
         std::all_of(plan.rules.begin(), plan.rules.end(),
                     [](const Rule& rule) { return rule.expect; });
}

}  // namespace faultline::faults
