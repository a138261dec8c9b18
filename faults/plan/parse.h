// Reads plans. An error is kInvalidArgument, and reads
// "SOURCE:LINE:COLUMN: cause", with the nearest valid word if there is one.
#ifndef FAULTLINE_FAULTS_PLAN_PARSE_H_
#define FAULTLINE_FAULTS_PLAN_PARSE_H_

#include <cstddef>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "plan.h"

namespace faultline::faults {

inline constexpr size_t kMaxPlanBytes = size_t{1} << 20;

// Profiles belong to the simulator, so only a caller that links it can check
// `device` and `set` lines: see faults/apply/simulator_checks.h. A
// check may respell what it accepts, and returns kNotFound for an unknown key.
struct ParseOptions {
  std::function<absl::Status(std::string& device)> check_device;
  std::function<absl::Status(Setting& setting)> check_setting;
};

absl::StatusOr<Plan> ParsePlan(absl::string_view text,
                               absl::string_view source = "plan",
                               const ParseOptions& options = {});

// One rule. The moments that it names are not looked up.
absl::StatusOr<Rule> ParseRule(absl::string_view text);

// The file at `path` ("-" is standard input; empty is no file), followed by
// `flag_lines`, which are the values of --fault flags.
absl::StatusOr<Plan> LoadPlan(const std::string& path,
                              absl::Span<const std::string> flag_lines = {},
                              const ParseOptions& options = {});

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_PARSE_H_
