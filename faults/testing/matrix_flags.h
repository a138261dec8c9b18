// The command line of a test that holds matrices.
#ifndef FAULTLINE_FAULTS_TESTING_MATRIX_FLAGS_H_
#define FAULTLINE_FAULTS_TESTING_MATRIX_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "faults/flags/command_line.h"
#include "faults/flags/search_flags.h"
#include "faults/flags/shared_flags.h"
#include "faults/search/options.h"

namespace faultline::faults {

struct SearchLimits {
  void ApplyTo(SearchOptions& options) const;

  std::optional<uint64_t> depth;
  std::optional<uint64_t> seeds;
  std::optional<uint64_t> max_singles;
  std::optional<uint64_t> max_pairs;
  std::optional<uint64_t> samples;
};

struct MatrixFlags {
  // Its flags write to this object.
  Usage MakeUsage();
  Flag ReplayFlag();

  // Whether one cell is to run in the foreground.
  bool replays() const {
    return !replay.empty() || plan.has_text() || plan.seed.has_value() ||
           !plan.device.empty() || !trace.empty();
  }

  SearchLimits defaults;   // From the build rule; a matrix overrides them.
  SearchLimits overrides;  // From the user; they override a matrix.
  std::vector<std::string> profiles = {"strict"};
  std::vector<std::string> regressions;
  std::optional<uint64_t> first_seed;
  std::optional<uint64_t> shrink_runs;
  std::optional<uint64_t> jobs;
  std::optional<absl::Duration> soak;
  std::optional<absl::Duration> cell_timeout;
  bool process_per_cell = false;
  std::string out;
  SearchFlags search;

  std::string replay;
  PlanSource plan;
  std::string trace;
  bool expect = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_MATRIX_FLAGS_H_
