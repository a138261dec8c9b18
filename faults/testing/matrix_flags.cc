#include "faults/testing/matrix_flags.h"

#include <cerrno>  // For program_invocation_short_name.
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"

namespace faultline::faults {

void SearchLimits::ApplyTo(SearchOptions& options) const {
  if (depth.has_value()) options.depth = static_cast<int>(*depth);
  options.seeds = seeds.value_or(options.seeds);
  options.max_singles = max_singles.value_or(options.max_singles);
  options.max_pairs = max_pairs.value_or(options.max_pairs);
  options.samples_per_site = samples.value_or(options.samples_per_site);
}

Flag MatrixFlags::ReplayFlag() {
  return {"replay", "SUITE.NAME",
          "run one cell of this matrix, in this process", Into(replay)};
}

Usage MatrixFlags::MakeUsage() {
  const auto set_profiles = [this](const std::string& list) {
    profiles = absl::StrSplit(list, ',', absl::SkipEmpty());
    return profiles.empty() ? absl::InvalidArgumentError("a list of profiles")
                            : absl::OkStatus();
  };
  Usage usage = {
      .name = program_invocation_short_name,
      .summary = "search each fault matrix for bugs, or replay one cell",
      .flags = {DepthFlag(overrides.depth),
                {"max_singles", "N", "sample single faults beyond N",
                 Into(overrides.max_singles, 0)},
                {"max_pairs", "N", "sample pairs beyond N",
                 Into(overrides.max_pairs, 0)},
                {"samples", "N", "try N occurrences of a site that repeats",
                 Into(overrides.samples, 0)},
                {"seeds", "N", "make N random runs", Into(overrides.seeds, 0)},
                {"first_seed", "N", "start them at seed N",
                 Into(first_seed, 0)},
                {"soak", "DURATION",
                 "make random runs of each matrix for this long", Into(soak)},
                {"shrink_runs", "N",
                 "spend N runs on shrinking a failure's workload",
                 Into(shrink_runs, 0)},
                {"profiles", "A,B", "device profiles to run on", set_profiles},
                {"regression", "FILE",
                 "run this plan as a test; may be repeated", Into(regressions),
                 true},
                JobsFlag(jobs),
                {"process_per_cell", "", "give each cell a fresh process",
                 Into(process_per_cell)},
                {"cell_timeout", "DURATION",
                 "CPU time after which a cell is a hang", Into(cell_timeout)},
                OutFlag(out),
                ReplayFlag(),
                plan.PlanFlag("the plan of that cell"),
                plan.FaultFlag(),
                plan.SeedFlag(),
                plan.DeviceFlag(),
                TraceFlag(trace),
                ExpectFlag(expect),
                // Only fault_matrix_test gives these.
                {"default_depth", "N", "", Into(defaults.depth, 1, 2)},
                {"default_max_singles", "N", "", Into(defaults.max_singles, 0)},
                {"default_max_pairs", "N", "", Into(defaults.max_pairs, 0)},
                {"default_seeds", "N", "", Into(defaults.seeds, 0)}},
      .example =
          "bazel run //:my_faults -- --replay=Suite.Name --fault='reg_mr -> "
          "ENOMEM'",
      .last_flag_wins = true};
  for (Flag& flag : search.Flags()) usage.flags.push_back(std::move(flag));
  return usage;
}

}  // namespace faultline::faults
