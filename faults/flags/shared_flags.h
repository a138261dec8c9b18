// The flags that several commands share, with each other or with a matrix.
#ifndef FAULTLINE_FAULTS_FLAGS_SHARED_FLAGS_H_
#define FAULTLINE_FAULTS_FLAGS_SHARED_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/flags/command_line.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// `bazel run` starts a test elsewhere than where the user typed the path.
FlagSetter IntoPath(std::string& path);

// A plan, as the command line gives it.
struct PlanSource {
  Flag PlanFlag(absl::string_view help = "apply this plan");
  Flag FaultFlag();
  Flag SeedFlag();
  Flag DeviceFlag();

  // Whether --plan or --fault was given.
  bool has_text() const { return !file.empty() || !lines.empty(); }
  absl::StatusOr<Plan> Load() const;

  std::string file;
  std::vector<std::string> lines;
  std::optional<uint64_t> seed;
  std::string device;
};

Flag DepthFlag(std::optional<uint64_t>& depth);
Flag JobsFlag(std::optional<uint64_t>& jobs);
Flag OutFlag(std::string& folder);
Flag TraceFlag(std::string& file);
Flag ExpectFlag(bool& on);
Flag LeaksFlag(bool& on);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_FLAGS_SHARED_FLAGS_H_
