// growth WORK SIZE: one kind of operation among SIZE things, in a random order.
// Under callgrind, only those are counted. It prints how many they were.
//
// growth mappings SIZE COUNT: registers memory COUNT times, in a process with
// SIZE mappings, on the hardware backend. It is the runner that is counted.
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <cstdint>
#include <cstdio>
#include <random>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "tools/bench/support.h"
#include "tools/bench/write_rig.h"
#include "verbs_sim/world.h"

namespace faultline::bench {
namespace {

constexpr int kOperations = 20'000;

sim::WorldOptions Endless() { return {.time_limit = absl::Hours(10'000)}; }

// After as many again, uncounted, to warm up.
void Count(int operations_each, absl::FunctionRef<void()> step) {
  const int steps = kOperations / operations_each;
  for (int i = 0; i < steps; ++i) step();
  CALLGRIND_TOGGLE_COLLECT;
  for (int i = 0; i < steps; ++i) step();
  CALLGRIND_TOGGLE_COLLECT;
  std::printf("%d\n", steps * operations_each);
}

void Writes(const WriteRig::Shape& shape) {
  sim::World world(Endless());
  WriteRig rig(world.host("a").verbs(), world.host("b").verbs(), shape);
  Count(WriteRig::kDepth, [&rig] { rig.WriteBurst(); });
  Must(rig.Delivered() && world.findings().empty(), "the writes went wrong");
}

// An operation matches one of the posted receives, and posts it again.
void Tags(uint64_t posted, uint64_t ignore) {
  sim::World world(Endless());
  uint64_t word = 0;
  bool arrived = false;
  ContextPair pair(world.host("a").backend(), world.host("b").backend(),
                   "b:7471");
  const OperationOptions options = {.ignore = ignore};
  const auto post = [&](uint64_t tag) {
    Must(pair.server->Receive(
        tag, {&word, sizeof(word)},
        [&arrived](const Completion&) { arrived = true; }, options));
  };
  for (uint64_t tag = 0; tag < posted; ++tag) post(tag);
  std::minstd_rand random;
  Count(1, [&] {
    const uint64_t tag = random() % posted;
    while (IsTryAgain(
        pair.to_server.Send(tag | ignore, {&tag, sizeof(tag)}, nullptr))) {
      pair.Step();
    }
    for (arrived = false; !arrived;) pair.Step();
    Must(word == tag, "a receive got the wrong message");
    post(tag);
  });
}

void Mappings(size_t mappings, int count) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* const pages =
      static_cast<char*>(mmap(nullptr, mappings * page, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  Must(pages != MAP_FAILED, "mmap");
  for (size_t i = 1; i < mappings; i += 2)
    Must(mprotect(pages + i * page, page, PROT_READ) == 0, "mprotect");
  const Backend hardware = Must(HardwareBackend());
  const RcSide side(*hardware.verbs, {});
  std::minstd_rand random;
  for (int i = 0; i < count; ++i) {
    ibv_mr* const region = side.verbs.RegMr(
        side.pd.get(), pages + random() % mappings * page, page, 0);
    Must(region != nullptr && side.verbs.DeregMr(region) == 0, "reg_mr");
  }
}

void Grow(absl::string_view work, int size, int count) {
  if (work == "qps") return Writes({.connections = size});
  if (work == "regions") return Writes({.regions = size});
  if (work == "tags") return Tags(size, 0);
  if (work == "masked_tags") return Tags(size, uint64_t{0xffff} << 32);
  Must(work == "mappings", "there is no such work");
  Mappings(size, count);
}

}  // namespace
}  // namespace faultline::bench

int main(int argc, char** argv) {
  int size = 0;
  int count = 0;
  faultline::bench::Must(argc >= 3 && absl::SimpleAtoi(argv[2], &size) &&
                             (argc == 3 || absl::SimpleAtoi(argv[3], &count)),
                         "usage: growth WORK SIZE [COUNT]");
  faultline::bench::Grow(argv[1], size, count);
}
