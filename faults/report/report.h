// A search's result, for people.
#ifndef FAULTLINE_FAULTS_REPORT_REPORT_H_
#define FAULTLINE_FAULTS_REPORT_REPORT_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "faults/search/options.h"
#include "faults/search/result.h"

namespace faultline::faults {

struct ReportOptions {
  std::string title = {};
  // The shell words before and after a plan's flags in the command that replays
  // it. With none before, no command is shown.
  std::string replay = {};
  std::string replay_operands = {};
  // If set, it holds the failure's plan, and will still be there for a replay.
  std::string plan_file = {};
  bool color = false;
};

// Whether `fd` is a terminal and NO_COLOR is not set.
bool WantsColor(int fd);

// `word` as one word of a shell command.
std::string ShellQuote(absl::string_view word);

// "--seed=3 --device=rxe --fault='...'", which `faultline run` and a matrix
// both read.
std::string PlanFlags(const Plan& plan);
std::string FormatReplay(const Plan& plan, const ReportOptions& options);

// Verbs against outcomes, what was sampled, and how often each kind fired.
std::string FormatTable(const SearchResult& result,
                        const ReportOptions& options);

// Its findings, its plan and the command that replays it.
std::string FormatFailure(const Failure& failure, const ReportOptions& options);

// One self-contained page.
std::string FormatHtml(const SearchResult& result,
                       const ReportOptions& options);

// Writes NAME.html and, for each failure, NAME.KIND-HASH.plan into `directory`,
// which is made if need be. If that is empty, they go to the outputs of the
// Bazel test that is running, or nowhere. Returns the plans' paths, in order.
absl::StatusOr<std::vector<std::string>> WriteReport(
    const SearchResult& result, const ReportOptions& options,
    std::string directory, absl::string_view name);

// For SearchOptions::progress. Writes to standard error: one line that changes
// on a terminal, and otherwise a line every ten seconds.
std::function<void(const SearchProgress&)> ProgressPrinter();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_REPORT_H_
