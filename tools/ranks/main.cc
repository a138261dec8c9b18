// The multi-node test: every rank in the simulator, or one of them on hardware.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "faults/apply/apply.h"
#include "faults/flags/shared_flags.h"
#include "tools/cli/command.h"
#include "tools/ranks/rank.h"
#include "verbs_sim/world.h"

namespace faultline::multinode {
namespace {

constexpr int kMostSimulatedRanks = 1024;
constexpr uint64_t kMostBytesInAWindow = uint64_t{1} << 30;
constexpr absl::string_view kRowFormat = "%-10s %-6s %10s %14s %12s\n";

struct MultinodeFlags {
  RankOptions rank;
  std::vector<Pattern> patterns;
  std::vector<Method> methods;
  std::optional<absl::Duration> timeout;
  int ranks = 0;  // To simulate.
  faults::PlanSource plan;
  std::string root;
};

// Adds to `chosen` the entry of `known` that a flag names.
template <typename Entry, size_t kCount>
faults::FlagSetter IntoChoice(std::vector<Entry>& chosen,
                              const std::array<Entry, kCount>& known) {
  return [&](const std::string& name) {
    std::vector<absl::string_view> names;
    for (const Entry& entry : known) {
      names.push_back(entry.name);
      if (entry.name != name) continue;
      chosen.push_back(entry);
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrCat("one of ", absl::StrJoin(names, ", ")));
  };
}

absl::StatusOr<RankOptions> OptionsFromFlags(const MultinodeFlags& flags) {
  RankOptions job = flags.rank;
  if (job.load.message_bytes * job.load.window > kMostBytesInAWindow) {
    return absl::InvalidArgumentError(
        "--bytes times --window may be at most 1 GiB");
  }
  if (!flags.patterns.empty()) job.patterns = flags.patterns;
  if (!flags.methods.empty()) job.methods = flags.methods;
  job.group.timeout = flags.timeout.value_or(job.group.timeout);
  if (const char* const key = std::getenv("FAULTLINE_JOB_KEY"))
    job.context.connections.job_keys.current = key;
  job.report = [bytes = job.load.message_bytes, first = true](
                   const Pattern& pattern, const Method& method,
                   const Measurement& measured) mutable {
    if (std::exchange(first, false))
      absl::PrintF(kRowFormat, "pattern", "method", "messages", "latency (us)",
                   "total MB/s");
    const double microseconds = absl::ToDoubleMicroseconds(measured.elapsed);
    const double moved =
        static_cast<double>(measured.messages) * static_cast<double>(bytes);
    absl::PrintF(
        kRowFormat, pattern.name, method.name, absl::StrCat(measured.messages),
        absl::StrFormat("%.1f",
                        absl::ToDoubleMicroseconds(measured.mean_latency)),
        absl::StrFormat("%.1f", microseconds > 0 ? moved / microseconds : 0));
    std::fflush(stdout);
  };
  return job;
}

// Returns whether all went well.
bool Report(int rank, const RankResult& result) {
  if (result.status.ok() && result.closed.ok()) return true;
  absl::FPrintF(
      stderr, "multinode: on rank %d: %s; %d verbs objects left%s%s\n", rank,
      result.status.ok() ? "every pattern passed" : result.status.message(),
      result.objects_left, result.closed.ok() ? "" : ": ",
      result.closed.message());
  return false;
}

absl::StatusOr<int> RunSimulated(const MultinodeFlags& flags, RankOptions job) {
  job.group.size = flags.ranks;
  if (!flags.root.empty())
    return absl::InvalidArgumentError(
        "--root is for hardware; with --ranks, rank 0 is on host0");
  job.group.root_address = "host0:7471";
  const absl::StatusOr<faults::Plan> plan = flags.plan.Load();
  if (!plan.ok()) return plan.status();
  const auto run = faults::AppliedPlan::Create(
      *plan, {.time_limit = absl::Hours(24), .real_descriptors = false});
  if (!run.ok()) return run.status();

  sim::World& world = (*run)->world();
  int passed = 0;
  for (int rank = 0; rank < job.group.size; ++rank) {
    job.group.rank = rank;
    world.Run(absl::StrCat("host", rank), [job, &passed](sim::Host& host) {
      if (Report(job.group.rank, RunRank(host.backend(), job))) ++passed;
    });
  }
  std::vector<std::string> problems;
  for (const sim::Finding& finding : world.Finish())
    problems.push_back(finding.ToString());
  for (const std::string& unfired : faults::UnfiredRules(*plan, (*run)->log()))
    problems.push_back(absl::StrCat("multinode: ", unfired));
  for (const std::string& problem : problems)
    absl::FPrintF(stderr, "%s\n", problem);
  absl::PrintF("%d of %d ranks passed, with %d findings. Times are virtual.\n",
               passed, job.group.size, world.findings().size());
  return passed == job.group.size && problems.empty() ? cli::kExitClean
                                                      : cli::kExitFinding;
}

absl::StatusOr<int> RunOnHardware(const MultinodeFlags& flags,
                                  RankOptions job) {
  if (flags.plan.has_text()) {
    return absl::InvalidArgumentError(
        "a plan needs --ranks; on hardware, use faultline run --hardware");
  }
  if (absl::Status read = ReadRankFromEnvironment(job.group); !read.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(read.message(), "; or simulate with --ranks=N"));
  }
  job.group.root_address = flags.root.empty() ? "127.0.0.1:7471" : flags.root;
  const absl::StatusOr<Backend> backend = HardwareBackend();
  if (!backend.ok()) return backend.status();
  if (!Report(job.group.rank, RunRank(*backend, job))) return cli::kExitFinding;
  absl::PrintF("rank %d of %d passed\n", job.group.rank, job.group.size);
  return cli::kExitClean;
}

absl::StatusOr<int> Run(const MultinodeFlags& flags) {
  absl::StatusOr<RankOptions> job = OptionsFromFlags(flags);
  if (!job.ok()) return job.status();
  return (flags.ranks != 0 ? RunSimulated : RunOnHardware)(flags,
                                                           *std::move(job));
}

int Main(const cli::Words& words) {
  using faults::Into;
  MultinodeFlags flags;
  Load& load = flags.rank.load;
  ContextOptions& context = flags.rank.context;
  const faults::Usage usage = {
      .name = "multinode",
      .summary = "move verified data among many ranks, and time it",
      .flags =
          {{"ranks", "N",
            "simulate N ranks; without it, be one rank on hardware",
            Into(flags.ranks, 1, kMostSimulatedRanks)},
           flags.plan.PlanFlag("faults for the simulator; rank 3 is on host3"),
           flags.plan.FaultFlag(),
           {"root", "HOST:PORT", "where rank 0 listens (127.0.0.1:7471)",
            Into(flags.root)},
           {"pattern", "NAME", "mesh, ring, gather or broadcast (all)",
            IntoChoice(flags.patterns, kPatterns), true},
           {"method", "NAME", "send or rma (both)",
            IntoChoice(flags.methods, kMethods), true},
           {"bytes", "N", "in a message (4096)",
            Into(load.message_bytes, 1, kMostBytesInAWindow)},
           {"window", "N", "messages in flight to each peer in a round (4)",
            Into(load.window, 1, 4096)},
           {"rounds", "N", "with a barrier after each (2)",
            Into(load.rounds, 1, 100'000'000)},
           {"timeout", "DURATION", "for each wait (30s)", Into(flags.timeout)},
           {"srq", "N", "receive from shared queues of N buffers",
            Into(context.data.srq_depth, 1, 1 << 20)},
           {"dev", "NAME", "use this device; may be repeated",
            Into(context.network.devices), true},
           {"gid-subnet", "SUBNET", "use a GID in this subnet",
            Into(context.network.gid_subnet)}},
      .example =
          "mpirun -n 4 multinode --root=node0:7471 --bytes=65536 --rounds=100"};
  return cli::Execute({usage, [&](const cli::Words&) { return Run(flags); }},
                      words);
}

}  // namespace
}  // namespace faultline::multinode

int main(int argc, char** argv) {
  return faultline::multinode::Main(faultline::cli::StartUp(argc, argv));
}
