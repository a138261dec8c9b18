// The small loops, for Google Benchmark. figures.py turns them into ratios.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "faults/apply/apply.h"
#include "tools/bench/support.h"
#include "tools/bench/write_rig.h"
#include "verbs_sim/world.h"

namespace faultline::bench {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

sim::WorldOptions Endless() { return {.time_limit = absl::Hours(10'000)}; }

void Memcpy(benchmark::State& state) {
  const std::vector<char> from(kMebibyte, 'a');
  std::vector<char> to(kMebibyte, 'b');
  for ([[maybe_unused]] auto iteration : state) {
    std::memcpy(to.data(), from.data(), from.size());
    benchmark::DoNotOptimize(to.data());
    benchmark::ClobberMemory();
  }
}
BENCHMARK(Memcpy);

// An iteration is one write, with kDepth in flight.
void Writes(benchmark::State& state, WriteRig::Shape shape) {
  sim::World world(Endless());
  WriteRig rig(world.host("a").verbs(), world.host("b").verbs(), shape);
  while (state.KeepRunningBatch(WriteRig::kDepth)) rig.WriteBurst();
  Must(rig.Delivered() && world.findings().empty(), "the writes went wrong");
}
BENCHMARK_CAPTURE(Writes, large, {.bytes = kMebibyte});
BENCHMARK_CAPTURE(Writes, small, {});

void ServeOneMessage(sim::Host& host) {
  const auto context = Must(Context::Open(host.backend(), OneLane(0)));
  Must(context->Listen("server:7471"));
  std::array<char, 64> message{};
  Must(context->ReceiveAndWait(1, absl::MakeSpan(message)).status);
  Must(message[0] == 'x', "the message is wrong");
  Must(context->Close());
}

void SendOneMessage(sim::Host& host) {
  const auto context = Must(Context::Open(host.backend(), OneLane(0)));
  Must(Must(context->ConnectAndWait("server:7471"))
           .SendAndWait(1, std::string(64, 'x'))
           .status);
  Must(context->Close());
}

// What a matrix does for a cell: a world with an injector on each host, the
// scenario, and the checks at the end.
void Cell(benchmark::State& state) {
  const faults::Plan plan =
      Must(faults::ParsePlan("destroy_qp host=client nth=1 -> EBUSY"));
  for ([[maybe_unused]] auto iteration : state) {
    const auto run =
        Must(faults::AppliedPlan::Create(plan, {.real_descriptors = false}));
    run->world().Run("server", ServeOneMessage);
    run->world().Run("client", SendOneMessage);
    Must(run->world().Finish().empty() && run->log().hits[0] == 1,
         "the cell went wrong");
  }
}
BENCHMARK(Cell);

void Process(benchmark::State& state) {
  std::string program = "/bin/true";
  const std::array<char*, 2> arguments = {program.data(), nullptr};
  for ([[maybe_unused]] auto iteration : state) {
    pid_t child = 0;
    int status = -1;
    Must(posix_spawn(&child, program.c_str(), nullptr, nullptr,
                     arguments.data(), environ) == 0 &&
             waitpid(child, &status, 0) == child && status == 0,
         "/bin/true");
  }
}
BENCHMARK(Process)->UseRealTime();

}  // namespace
}  // namespace faultline::bench

BENCHMARK_MAIN();
