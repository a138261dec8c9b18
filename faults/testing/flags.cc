#include "faults/testing/flags.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {
namespace {

// Returns false if it cannot read the value.
using Setter = std::function<bool(const std::string& value)>;

struct FlagSpec {
  absl::string_view name;
  absl::string_view value;  // Empty for a switch.
  absl::string_view help;   // Empty for a flag that only the build rule gives.
  Setter set;
};

Setter Into(std::optional<uint64_t>& number) {
  return [&number](const std::string& value) {
    return absl::SimpleAtoi(value, &number.emplace());
  };
}

Setter Into(std::optional<absl::Duration>& duration) {
  return [&duration](const std::string& value) {
    return absl::ParseDuration(value, &duration.emplace()) &&
           *duration > absl::ZeroDuration();
  };
}

Setter Into(std::string& text) {
  return [&text](const std::string& value) { return !(text = value).empty(); };
}

Setter Into(std::vector<std::string>& list) {
  return [&list](const std::string& value) {
    return !list.emplace_back(value).empty();
  };
}

Setter Into(bool& on) {
  return [&on](const std::string&) { return on = true; };
}

// `bazel run` starts a test elsewhere than where the user typed the path.
Setter IntoPath(std::string& path) {
  return [&path](const std::string& value) {
    const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
    const bool as_given =
        directory == nullptr || value == "-" || absl::StartsWith(value, "/");
    path = as_given ? value : absl::StrCat(directory, "/", value);
    return !value.empty();
  };
}

std::vector<FlagSpec> SpecsFor(MatrixFlags& flags) {
  const Setter profiles = [&flags](const std::string& value) {
    flags.profiles = absl::StrSplit(value, ',', absl::SkipEmpty());
    return !flags.profiles.empty();
  };
  return {
      {"depth", "1|2", "single faults, or pairs too",
       Into(flags.overrides.depth)},
      {"max_singles", "N", "sample single faults beyond N",
       Into(flags.overrides.max_singles)},
      {"max_pairs", "N", "sample pairs beyond N",
       Into(flags.overrides.max_pairs)},
      {"samples", "N", "try N of each group of like sites",
       Into(flags.overrides.samples)},
      {"seeds", "N", "make N random runs", Into(flags.overrides.seeds)},
      {"first_seed", "N", "start them at seed N", Into(flags.first_seed)},
      {"soak", "DURATION", "make random runs of each matrix for this long",
       Into(flags.soak)},
      {"shrink_runs", "N", "spend N runs on shrinking a failure's workload",
       Into(flags.shrink_runs)},
      {"profiles", "A,B", "device profiles to run on", profiles},
      {"regression", "FILE", "run this plan as a test; repeats",
       Into(flags.regressions)},
      {"jobs", "N", "worker processes; 0 is one a core", Into(flags.jobs)},
      {"process_per_cell", "", "give each cell a fresh process",
       Into(flags.process_per_cell)},
      {"cell_timeout", "DURATION", "CPU time after which a cell is a hang",
       Into(flags.cell_timeout)},
      {"out", "DIR", "where pages and plans go", IntoPath(flags.out)},
      {"replay", "SUITE.NAME", "run one cell of this matrix, in this process",
       Into(flags.replay)},
      {"plan", "FILE", "the plan to replay", IntoPath(flags.plan)},
      {"fault", "RULE", "a line to add to it; repeats", Into(flags.faults)},
      {"seed", "N", "its seed", Into(flags.seed)},
      {"device", "PROFILE", "its device profile", Into(flags.device)},
      {"trace", "FILE", "write the replay's trace", IntoPath(flags.trace)},
      {"expect", "", "enforce the plan's expect lines", Into(flags.expect)},
      {"default_depth", "N", "", Into(flags.defaults.depth)},
      {"default_max_singles", "N", "", Into(flags.defaults.max_singles)},
      {"default_max_pairs", "N", "", Into(flags.defaults.max_pairs)},
      {"default_seeds", "N", "", Into(flags.defaults.seeds)},
  };
}

}  // namespace

void SearchLimits::ApplyTo(SearchOptions& options) const {
  if (depth.has_value()) {
    options.depth = static_cast<int>(std::min<uint64_t>(*depth, INT_MAX));
  }
  options.seeds = seeds.value_or(options.seeds);
  options.max_singles = max_singles.value_or(options.max_singles);
  options.max_pairs = max_pairs.value_or(options.max_pairs);
  options.samples_per_site = samples.value_or(options.samples_per_site);
}

absl::StatusOr<MatrixFlags> ParseMatrixFlags(
    absl::Span<const std::string> words) {
  MatrixFlags flags;
  const std::vector<FlagSpec> specs = SpecsFor(flags);
  for (const std::string& word : words) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(word, absl::MaxSplits('=', 1));
    const auto spec =
        std::find_if(specs.begin(), specs.end(), [&](const FlagSpec& spec) {
          return parts.first == absl::StrCat("--", spec.name);
        });
    if (spec == specs.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("unknown flag ", word, "; --help lists them"));
    }
    if (spec->value.empty() == absl::StrContains(word, '=') ||
        !spec->set(parts.second)) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot read ", word, "; the form is --", spec->name,
                       spec->value.empty() ? "" : "=", spec->value));
    }
  }
  return flags;
}

std::string MatrixFlagsHelp() {
  MatrixFlags unused;
  std::string help = "Fault matrices:\n";
  for (const FlagSpec& spec : SpecsFor(unused)) {
    if (spec.help.empty()) continue;
    absl::StrAppendFormat(
        &help, "  --%-24s%s\n",
        absl::StrCat(spec.name, spec.value.empty() ? "" : "=", spec.value),
        spec.help);
  }
  return help;
}

}  // namespace faultline::faults
