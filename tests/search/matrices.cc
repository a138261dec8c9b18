// Matrices that fail, for matrices_test.sh. A comment that starts with "@"
// names its line.
#include <infiniband/verbs.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "faults/testing.h"

namespace {

using ::faultline::faults::FaultKind;
using ::faultline::sim::Host;

ibv_context* OpenDevice(int number) {
  ibv_device** const list = ibv_get_device_list(nullptr);
  if (list == nullptr) return nullptr;
  ibv_context* const context = ibv_open_device(list[number]);
  ibv_free_device_list(list);
  return context;
}

volatile uint32_t sink;

FAULT_MATRIX(Bugs, TwoCrashes, .kinds = {FaultKind::kCallError}, .depth = 1,
             .seeds = 0, .world = {.check_leaks = false}) {
  world.Run("a", [](Host&) {
    ibv_context* const context = OpenDevice(0);
    if (context == nullptr) return;
    sink = ibv_alloc_pd(context)->handle;                           // @no-pd
    sink = ibv_create_cq(context, 1, nullptr, nullptr, 0)->handle;  // @no-cq
  });
}

FAULT_MATRIX(Bugs, VerbFromAnotherThread) {
  world.Run("a", [](Host&) {
    ibv_context* const context = OpenDevice(0);
    std::thread([&] { ibv_close_device(context); }).join();
  });
}

bool PortIsUp(ibv_context* context) {
  ibv_port_attr port = {};
  return ibv_query_port(context, 1, &port) == 0 &&
         port.state == IBV_PORT_ACTIVE;
}

FAULT_MATRIX(Bugs, NicsFailTogether, .kinds = {FaultKind::kPort},
             .plan = "set devices=2", .depth = 1, .seeds = 0,
             .world = {.check_leaks = false}) {
  world.Run("a", [](Host& host) {
    const std::array nics = {OpenDevice(0), OpenDevice(1)};
    ibv_destroy_cq(ibv_create_cq(nics[1], 1, nullptr, nullptr, 0));
    host.platform().Sleep(absl::Seconds(1));
    EXPECT_EQ(PortIsUp(nics[0]), PortIsUp(nics[1])) << "only one is down";
  });
}

FAULT_MATRIX(Hosts, TaskForACrashedHost) {
  world.Run("b", [](Host& host) { host.Crash(); });
  world.Run("a", [&](Host& host) {
    host.platform().Sleep(absl::Seconds(1));
    world.Run("b", [](Host&) { std::puts("b runs again"); });
    host.platform().Sleep(absl::Seconds(1));
  });
}

// It takes for granted that it starts once.
FAULT_MATRIX(Bugs, StartsOnce, .kinds = {FaultKind::kKill}, .depth = 1,
             .seeds = 0) {
  int& starts = cell.Make<int>(0);
  const auto start = [&] {
    world.Run("b", [&](Host&) {
      EXPECT_EQ(++starts, 1) << "it was started again";
      ibv_context* const context = OpenDevice(0);
      ibv_destroy_cq(ibv_create_cq(context, 1, nullptr, nullptr, 0));
      ibv_close_device(context);
    });
  };
  start();
  world.OnRestart("b", start);
}

}  // namespace
