// The multi-node test: every rank in the simulator, or one of them on hardware.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "faults/apply/apply.h"
#include "tools/cli/command.h"
#include "tools/ranks/rank.h"
#include "verbs_sim/world.h"

namespace faultline::multinode {
namespace {

constexpr int kMostSimulatedRanks = 1024;
constexpr uint64_t kMostBytesInAWindow = uint64_t{1} << 30;
constexpr absl::string_view kRowFormat = "%-10s %-6s %10s %14s %12s\n";

// The entries of `known` that `flag` names; all of them if it is not given.
template <typename Entry>
absl::Status Choose(const cli::Arguments& arguments, absl::string_view flag,
                    std::vector<Entry>& known) {
  std::vector<Entry> chosen;
  for (const std::string& name : arguments.Values(flag)) {
    const size_t before = chosen.size();
    for (const Entry& entry : known) {
      if (entry.name == name) chosen.push_back(entry);
    }
    if (chosen.size() > before) continue;
    const auto append_name = [](std::string* out, const Entry& entry) {
      absl::StrAppend(out, entry.name);
    };
    return absl::InvalidArgumentError(absl::StrCat(
        "--", flag, " is one of ", absl::StrJoin(known, ", ", append_name),
        "; not '", name, "'"));
  }
  if (!chosen.empty()) known = std::move(chosen);
  return absl::OkStatus();
}

template <typename Number>
absl::Status Read(const cli::Arguments& arguments, absl::string_view flag,
                  uint64_t most, Number& number) {
  const absl::StatusOr<uint64_t> value =
      arguments.Number(flag, number, 1, most);
  if (value.ok()) number = static_cast<Number>(*value);
  return value.status();
}

absl::StatusOr<Job> ReadJob(const cli::Arguments& arguments) {
  Job job;
  absl::Status status = Choose(arguments, "pattern", job.patterns);
  status.Update(Choose(arguments, "method", job.methods));
  status.Update(Read(arguments, "window", 4096, job.load.window));
  status.Update(Read(arguments, "bytes", kMostBytesInAWindow / job.load.window,
                     job.load.message_bytes));
  status.Update(Read(arguments, "rounds", 100'000'000, job.load.rounds));
  status.Update(Read(arguments, "srq", 1 << 20, job.context.data.srq_depth));
  const absl::StatusOr<absl::Duration> timeout =
      arguments.Duration("timeout", job.group.timeout);
  status.Update(timeout.status());
  if (!status.ok()) return status;

  job.group.timeout = *timeout;
  job.context.network.devices = arguments.Values("dev");
  job.context.network.gid_subnet = arguments.Value("gid-subnet").value_or("");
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

absl::StatusOr<int> RunSimulated(const cli::Arguments& arguments, Job job) {
  if (absl::Status read =
          Read(arguments, "ranks", kMostSimulatedRanks, job.group.size);
      !read.ok())
    return read;
  if (arguments.Has("root"))
    return absl::InvalidArgumentError(
        "--root is for hardware; with --ranks, rank 0 is on host0");
  job.group.root_address = "host0:7471";
  const absl::StatusOr<faults::Plan> plan =
      faults::LoadPlan(arguments.Value("plan").value_or(""),
                       arguments.Values("fault"), faults::SimulatorChecks());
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

absl::StatusOr<int> RunOnHardware(const cli::Arguments& arguments, Job job) {
  if (arguments.Has("plan") || arguments.Has("fault")) {
    return absl::InvalidArgumentError(
        "a plan needs --ranks; on hardware, use faultline run --hardware");
  }
  if (absl::Status read = ReadRankFromEnvironment(job.group); !read.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(read.message(), "; or simulate with --ranks=N"));
  }
  job.group.root_address = arguments.Value("root").value_or("127.0.0.1:7471");
  const absl::StatusOr<Backend> backend = HardwareBackend();
  if (!backend.ok()) return backend.status();
  if (!Report(job.group.rank, RunRank(*backend, job))) return cli::kExitFinding;
  absl::PrintF("rank %d of %d passed\n", job.group.rank, job.group.size);
  return cli::kExitClean;
}

absl::StatusOr<int> Run(const cli::Arguments& arguments) {
  absl::StatusOr<Job> job = ReadJob(arguments);
  if (!job.ok()) return job.status();
  return (arguments.Has("ranks") ? RunSimulated : RunOnHardware)(
      arguments, *std::move(job));
}

}  // namespace
}  // namespace faultline::multinode

int main(int argc, char** argv) {
  const faultline::cli::Command command = {
      .name = "multinode",
      .summary = "move verified data among many ranks, and time it",
      .flags =
          {{"ranks", "N",
            "simulate N ranks; without it, be one rank on hardware"},
           {"plan", "FILE", "faults for the simulator; rank 3 is on host3"},
           {"fault", "RULE", "one more rule; may be repeated", true},
           {"root", "HOST:PORT", "where rank 0 listens (127.0.0.1:7471)"},
           {"pattern", "NAME", "mesh, ring, gather or broadcast (all)", true},
           {"method", "NAME", "send or rma (both)", true},
           {"bytes", "N", "in a message (4096)"},
           {"window", "N", "messages in flight to each peer in a round (4)"},
           {"rounds", "N", "with a barrier after each (2)"},
           {"timeout", "DURATION", "for each wait (30s)"},
           {"srq", "N", "receive from shared queues of N buffers"},
           {"dev", "NAME", "use this device; may be repeated", true},
           {"gid-subnet", "SUBNET", "use a GID in this subnet"}},
      .example =
          "mpirun -n 4 multinode --root=node0:7471 --bytes=65536 --rounds=100",
      .run = faultline::multinode::Run};
  return faultline::cli::Execute(command, faultline::cli::StartUp(argc, argv));
}
