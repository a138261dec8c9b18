// Matrices for testing the rule and the test binary. They call plain
// libibverbs. With SAMPLE_BUG set, the first has a bug.
#include <infiniband/verbs.h>

#include <cstdlib>
#include <thread>

#include "faults/testing.h"

namespace {

FAULT_MATRIX(Sample, Pd) {
  auto& context = cell.Make<ibv_context*>();
  auto& pd = cell.Make<ibv_pd*>();
  world.Run("a", [&](faultline::sim::Host&) {
    if (ibv_device** devices = ibv_get_device_list(nullptr)) {
      context = ibv_open_device(devices[0]);
      ibv_free_device_list(devices);
    }
    if (context != nullptr) pd = ibv_alloc_pd(context);
    if (pd == nullptr) return cell.FailedCleanly("no PD");
    if (ibv_dealloc_pd(pd) == 0) pd = nullptr;
  });
  cell.AfterFaults("a", [&](faultline::sim::Host&) {
    if (pd != nullptr && std::getenv("SAMPLE_BUG") != nullptr) return;
    if (pd != nullptr) ibv_dealloc_pd(pd);
    if (context != nullptr) ibv_close_device(context);
  });
}

FAULT_MATRIX(Sample, Point, .depth = 1, .seeds = 0) {
  world.Run("a", [&](faultline::sim::Host&) {
    if (faultline::faults::FaultPoint("disk")) cell.FailedCleanly("disk");
  });
}

// With SAMPLE_THREAD set, a thread of its own calls a verb.
FAULT_MATRIX(Sample, Thread, .depth = 1, .seeds = 0) {
  world.Run("a", [&](faultline::sim::Host& host) {
    if (faultline::faults::FaultPoint("start"))
      return cell.FailedCleanly("start");
    const char* const through = std::getenv("SAMPLE_THREAD");
    if (through == nullptr) return;
    std::thread([&] {
      *through == 't' ? host.verbs().GetDeviceList(nullptr)
                      : ibv_get_device_list(nullptr);
    }).join();
  });
}

// With SAMPLE_WORKLOAD_BUG set, it fails at its 40th step.
FAULT_MATRIX(Sample, Workload, .depth = 1) {
  int steps = 0;
  cell.Repeat(50, [&] { ++steps; });
  if (std::getenv("SAMPLE_WORKLOAD_BUG") != nullptr) {
    EXPECT_LT(steps, 40);
  }
}

}  // namespace
