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
  const KnownFindings* known = nullptr;  // That of the search.
  // That a run did not repeat is reported, but is no bug of the subject's.
  bool may_not_repeat = false;
};

// Whether it fails the search.
bool Counts(const Failure& failure, const ReportOptions& options);
bool Passes(const SearchResult& result, const ReportOptions& options);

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

// What has become of the list, once every search that uses it has ended: the
// entries that it has learnt, and those that no cell had. `partial` says that
// other cells might have.
std::string FormatKnownChanges(const KnownFindings& known, bool partial);

// One self-contained page. `timelines` has a link for each failure, or "".
std::string FormatHtml(const SearchResult& result, const ReportOptions& options,
                       const std::vector<std::string>& timelines = {});

// Makes `directory` if need be, and returns DIRECTORY/NAME. If that is empty,
// it is the outputs of the Bazel test that is running; with none, so is the
// result.
absl::StatusOr<std::string> PrepareReport(std::string directory,
                                          absl::string_view name);

// Writes NAME.html, NAME.json and NAME.xml there; and for each failure
// NAME.KIND-HASH.plan, with its trace and timeline if it has a trace. Returns
// the plans' paths, in order.
absl::StatusOr<std::vector<std::string>> WriteReport(
    const SearchResult& result, const ReportOptions& options,
    std::string directory, absl::string_view name);

// For SearchOptions::progress. Writes to standard error: one line that changes
// on a terminal, and otherwise a line every ten seconds; and a line for each
// new failure.
std::function<void(const SearchProgress&)> ProgressPrinter();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_REPORT_H_
