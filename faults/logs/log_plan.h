// Gathers the failures in logs, and writes the plan that would repeat them.
#ifndef FAULTLINE_FAULTS_LOGS_LOG_PLAN_H_
#define FAULTLINE_FAULTS_LOGS_LOG_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faults/logs/logged_failure.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

class LogPlanner {
 public:
  // Like failures count as one. Further ones are counted, but get no rule.
  static constexpr size_t kMostFailures = 200;

  using Progress = std::function<void(uint64_t done, uint64_t size)>;

  // Reads the file at `path`; "-" is standard input. kDataLoss means that only
  // its start could be read, and what was in that is kept.
  absl::Status ReadFile(const std::string& path, const Progress& progress = {});

  // Causes become rules and their consequences expectations, in the order of
  // their first lines. It has no rules if the logs showed no failure.
  Plan MakePlan() const;

  // What to tell someone whose plan has expectations and no cause.
  static constexpr absl::string_view kCauseIsMissing =
      "the cause is missing: the log shows only consequences; look earlier in "
      "it, or in the peer's log or the kernel's";
  static bool LacksCause(const Plan& plan);

 private:
  struct Entry {
    LoggedFailure failure;
    std::string source;  // "FILE:LINE: words"
    uint64_t repeats = 0;
  };

  void Add(absl::string_view name, const LoggedFailure& failure, uint64_t line,
           absl::string_view words);

  std::vector<Entry> failures_;
  uint64_t omitted_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_LOG_PLAN_H_
