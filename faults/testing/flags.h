// The command line of a test that holds matrices.
#ifndef FAULTLINE_FAULTS_TESTING_FLAGS_H_
#define FAULTLINE_FAULTS_TESTING_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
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
  // Whether one cell is to run in the foreground.
  bool replays() const {
    return !replay.empty() || !plan.empty() || !faults.empty() ||
           seed.has_value() || !device.empty() || !trace.empty();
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

  std::string replay;
  std::string plan;
  std::vector<std::string> faults;
  std::optional<uint64_t> seed;
  std::string device;
  std::string trace;
  bool expect = false;
};

// `words` are what GoogleTest has left, without the program's name.
absl::StatusOr<MatrixFlags> ParseMatrixFlags(
    absl::Span<const std::string> words);

std::string MatrixFlagsHelp();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_FLAGS_H_
