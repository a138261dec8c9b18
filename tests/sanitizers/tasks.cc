// Matrices for `check` to replay: correct ones, and ones with a planted bug.
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "faultline/faults/testing.h"
#include "faultline/transport/transport.h"
#include "faultline/verbs_sim/world.h"
#include "gtest/gtest.h"

namespace faultline {
namespace {

using sim::Host;

void ReachTheEnd() { std::puts("reached the end"); }

void ThrowFromDepth(int depth) {
  std::array<char, 200> text;
  std::snprintf(text.data(), text.size(), "%d", depth);
  if (depth == 0) throw 1;
  if (depth > 0) ThrowFromDepth(depth - 1);
}

void Connect(Host& host) {
  auto context = Context::Open(host.backend()).value();
  ASSERT_TRUE(context->Listen("a:1").ok());
  EXPECT_TRUE(context->ConnectAndWait("a:1").ok());
}

FAULT_MATRIX(Correct, Throws) {
  world.Run("a", [](Host& host) {
    EXPECT_THROW(ThrowFromDepth(20), int);
    Connect(host);
    ReachTheEnd();
  });
}

// The stopped task's stack holds the only pointers to its memory.
FAULT_MATRIX(Correct, HostCrashes, .plan = "at 1ms host=a -> crash") {
  world.Run("a", [](Host& host) {
    const std::vector<char> held(1000);
    auto context = Context::Open(host.backend()).value();
    host.platform().Sleep(absl::Seconds(1));
  });
  world.Run("b", [&](Host& host) {
    host.platform().Sleep(absl::Seconds(1));
    if (world.host("a").crashed()) ReachTheEnd();
  });
}

// Enough tasks that later ones get the stacks of earlier ones.
FAULT_MATRIX(Correct, TasksShareALock) {
  constexpr int kTasks = 40;
  static std::mutex mutex;
  auto count = std::make_shared<int>(0);
  for (int i = 0; i < kTasks; ++i) {
    world.Run("a", [count, i](Host& host) {
      host.platform().Sleep(absl::Milliseconds(i));
      const std::lock_guard lock(mutex);
      host.platform().Sleep(absl::Milliseconds(2));
      if (++*count == kTasks) ReachTheEnd();
    });
  }
}

void InTwoThreads(auto body) {
  std::thread first(body);
  std::thread second(body);
  first.join();
  second.join();
}

FAULT_MATRIX(Correct, ThreadsTakeTurnsWithAContext) {
  world.Run("a", [](Host& host) {
    auto context = Context::Open(host.backend()).value();
    int turns = 0;
    InTwoThreads([&] {
      while (!context->TryAcquire()) std::this_thread::yield();
      ++turns;
      context->Release();
    });
    if (turns == 2) ReachTheEnd();
  });
}

TEST(Threads, EachHasAWorld) {
  InTwoThreads([] {
    sim::World world;
    world.Run("a", Connect);
    world.Join();
  });
  ReachTheEnd();
}

FAULT_MATRIX(Bug, Hangs) {
  world.Run("a", [](Host& host) {
    const std::vector<char> held(1000);
    host.platform().Sleep(absl::InfiniteDuration());
  });
}

FAULT_MATRIX(Bug, OverflowsTheStack) {
  world.Run("a", [](Host&) {
    std::array<char, 8> text = {};
    volatile char* volatile end = text.data() + text.size();
    *end = 0;
  });
}

FAULT_MATRIX(Bug, UsesAfterFree) {
  world.Run("a", [](Host&) {
    auto owner = std::make_unique<int>();
    volatile int* volatile stale = owner.get();
    owner.reset();
    *stale = 1;  // NOLINT(clang-analyzer-cplusplus.NewDelete)
  });
}

FAULT_MATRIX(Bug, Leaks) {
  world.Run("a", [](Host&) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
    for (int i = 0; i < 100; ++i) std::snprintf(new char[77], 77, "%d", i);
  });
}

FAULT_MATRIX(Bug, Races) {
  world.Run("a", [](Host&) {
    volatile int64_t count = 0;
    std::thread other([&] { count = 1; });
    while (count == 0) {
    }
    other.join();
  });
}

// A relaxed atomic fixes the order of the threads, and is no synchronisation.
TEST(Threads, RaceAcrossTheirWorlds) {
  volatile int64_t count = 0;
  std::atomic<int> step = 0;
  const auto run_a_task_at = [&](int turn) {
    while (step.load(std::memory_order_relaxed) != turn) {
      std::this_thread::yield();
    }
    sim::World world;
    world.Run("a", [](Host&) {});
    world.Join();
  };
  std::thread second([&] {
    run_a_task_at(1);
    count = 2;
  });
  count = 1;
  run_a_task_at(0);
  step.store(1, std::memory_order_relaxed);
  second.join();
  EXPECT_EQ(int64_t{count}, 2);
}

}  // namespace
}  // namespace faultline
