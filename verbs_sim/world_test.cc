#include "verbs_sim/world.h"

#include <execinfo.h>

#include <cerrno>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

void Step(Host& host) { CoreOf(host.world()).scheduler().Step(); }

bool Poll(Host& host) {
  return CoreOf(host.world())
      .scheduler()
      .Idle(host.id(), WaitKind::kNamed, "a flag");
}

void BlockForEver(Host& host, absl::string_view purpose) {
  host.platform().Wait({}, absl::InfiniteFuture(), purpose);
}

std::string OrderOfSteps(uint64_t seed) {
  World world({.seed = seed});
  std::string order;
  for (const char* name : {"a", "b"}) {
    world.Run(name, [&](Host& host) {
      for (int i = 0; i < 3; ++i) {
        Step(host);
        order += host.name();
      }
    });
  }
  EXPECT_TRUE(world.Finish().empty());
  return order;
}

TEST(World, SeedZeroRunsEachTaskUntilItWaits) {
  EXPECT_EQ(OrderOfSteps(0), "aaabbb");
}

TEST(World, SeedsReachEveryOrderAndEachRepeatsItsOwn) {
  std::set<std::string> orders;
  for (uint64_t seed = 1; seed <= 2000; ++seed) {
    orders.insert(OrderOfSteps(seed));
  }
  EXPECT_EQ(orders.size(), 20U);  // 6 choose 3.
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    EXPECT_EQ(OrderOfSteps(seed), OrderOfSteps(seed));
  }
}

TEST(Generator, GivesThePublishedSplitMix64Sequence) {
  Generator generator(0);
  EXPECT_EQ(generator.Next(), 0xe220a8397b1dcdaf);
  EXPECT_EQ(generator.Next(), 0x6e789e6aa1b965f4);
}

TEST(EventQueue, OrdersByTimeAndThenBySettingWhateverIsMovedOrCancelled) {
  struct Numbered final : Timer {
    void Fire() override {}
    std::pair<Nanos, int> key;
  };
  EventQueue queue;
  std::vector<Numbered> timers(100);
  std::set<std::pair<Nanos, int>> expected;
  Generator generator(1);
  for (int i = 1; i <= 2000; ++i) {
    Numbered& timer = timers[generator.Below(100)];
    expected.erase(timer.key);
    if (generator.Below(4) == 0) {
      timer.Cancel();
    } else {
      timer.key = {generator.Below(20), i};
      queue.Set(timer, timer.key.first);
      expected.insert(timer.key);
    }
  }
  for (const auto& key : expected) {
    EXPECT_EQ(static_cast<Numbered&>(queue.Pop()).key, key);
  }
  EXPECT_EQ(queue.next_time(), kNever);
}

TEST(World, EachTaskKeepsItsOwnErrno) {
  World world;
  for (const int error : {EBUSY, EINVAL}) {
    world.Run("a", [error](Host& host) {
      errno = error;
      host.platform().Sleep(absl::Seconds(1));
      EXPECT_EQ(errno, error);
    });
  }
  EXPECT_TRUE(world.Join());
  EXPECT_EQ(world.now(), absl::Seconds(1));
}

TEST(World, ATasksBacktraceEndsAtItsOwnEntry) {
  World world;
  int depth = 0;
  world.Run("a", [&](Host&) {
    void* frames[64];
    depth = backtrace(frames, 64);
  });
  world.Join();
  EXPECT_GT(depth, 2);
  EXPECT_LT(depth, 20);
}

TEST(World, AHangSaysWhoWaitsForWhatAndSkipsTheChecks) {
  World world;
  CoreOf(world).NoteFault("a lost reply");
  world.RunInBackground("server",
                        [](Host& host) { BlockForEver(host, "a call"); });
  world.Run("client", [](Host& host) {
    const auto never_freed = std::make_unique<int>();
    BlockForEver(host, "the reply");
  });
  world.AtEnd([] { ADD_FAILURE(); });
  ASSERT_EQ(world.Finish().size(), 1U);
  EXPECT_EQ(world.findings()[0].ToString(),
            "faultline: hang: nothing can make progress\n"
            "  client/task1 waits for the reply\n"
            "  server/task1 waits for a call\n"
            "  found at 0, after these faults:\n"
            "    a lost reply");
}

TEST(World, ABackgroundTaskThatWaitsForEverIsNoHang) {
  World world;
  world.RunInBackground("a", [](Host& host) { BlockForEver(host, "a call"); });
  world.RunInBackground("b", [](Host& host) {
    while (Poll(host)) {
    }
  });
  EXPECT_TRUE(world.Finish().empty());
}

TEST(World, AWaitOutsideTheTasksReturnsAfterItsHang) {
  World world;
  EXPECT_FALSE(world.Await([] { return false; }, "a miracle"));
  ASSERT_EQ(world.findings().size(), 1U);
  EXPECT_TRUE(absl::StrContains(world.findings()[0].message,
                                "the main thread waits for a miracle"));
}

TEST(WorldDeathTest, AMainThreadThatIgnoresItsHangEndsTheProcess) {
  World world;
  EXPECT_DEATH(for (;;) BlockForEver(world.host("a"), "a miracle"),
               "faultline: hang: .*a miracle");
}

TEST(World, ABusyLoopSkipsAheadAndWakesExactlyAtTheNews) {
  World world;
  bool flag = false;
  int polls = 0;
  world.At(absl::Seconds(1), [&] {
    flag = true;
    CoreOf(world).scheduler().Notify(0);
  });
  world.Run("a", [&](Host& host) {
    while (!flag && Poll(host)) ++polls;
    EXPECT_EQ(world.now(), absl::Seconds(1));
  });
  EXPECT_TRUE(world.Join());
  EXPECT_LT(polls, 300);
}

TEST(World, ALoopOnTheClockAloneMovesIt) {
  World world;
  Platform& platform = world.host("a").platform();
  const absl::Time deadline = platform.Now() + absl::Milliseconds(1);
  while (platform.Now() < deadline) {
  }
  EXPECT_LT(world.now(), absl::Milliseconds(1.2));
}

TEST(World, EndlessPollingReachesTheTimeLimit) {
  World world({.time_limit = absl::Seconds(2)});
  world.Run("a", [](Host& host) {
    for (;;) Poll(host);
  });
  EXPECT_FALSE(world.Join());
  EXPECT_EQ(world.findings().at(0).message,
            "the time limit of 2s has passed\n"
            "  a/task1 waits for a flag, by polling");
}

TEST(World, EndlessCallsOrEventsReachTheStepLimit) {
  for (const uint64_t seed : {0, 1}) {
    World world({.seed = seed, .step_limit = 5000});
    world.Run("a", [](Host& host) {
      for (;;) Step(host);
    });
    EXPECT_FALSE(world.Join());
  }
  World world({.step_limit = 5000});
  std::function<void()> again = [&] { world.At(world.now(), again); };
  again();
  world.Run("a", [](Host&) {});
  EXPECT_FALSE(world.Join());
}

TEST(World, ACrashStopsTheTasksOfOneHostWithoutUnwindingThem) {
  World world;
  std::vector<std::string> ended;
  for (const char* name : {"victim", "survivor"}) {
    world.Run(name, [&](Host& host) {
      const std::shared_ptr<void> unwound(
          nullptr, [&](void*) { ended.push_back(host.name()); });
      host.platform().Sleep(absl::Seconds(2));
    });
  }
  world.Run("own hand", [](Host& host) {
    host.Crash();
    ADD_FAILURE();
  });
  world.At(absl::Seconds(1), [&] {
    world.host("victim").Crash();
    world.Run("victim", [](Host&) { ADD_FAILURE(); });
  });
  EXPECT_TRUE(world.Finish().empty());
  EXPECT_EQ(ended, std::vector<std::string>{"survivor"});
}

TEST(World, ThreadsGetTimeToEndBeforeTheChecks) {
  World world;
  bool ended = false;
  Platform& platform = world.host("a").platform();
  ASSERT_TRUE(platform
                  .StartThread("worker",
                               [&] {
                                 platform.Sleep(absl::Seconds(5));
                                 ended = true;
                               })
                  .ok());
  int checks = 0;
  world.AtEnd([&] { checks += ended; });
  world.Finish();
  world.Finish();
  EXPECT_EQ(checks, 1);
}

TEST(World, RunForDoesNotCountTowardsTheTimeLimit) {
  World world({.time_limit = absl::Seconds(1)});
  world.RunFor(absl::Hours(1));
  EXPECT_EQ(world.now(), absl::Hours(1));
  EXPECT_TRUE(world.Finish().empty());
}

TEST(World, AnExternalClockMovesOnlyWhenItsOwnerSays) {
  World world({.external_clock = true});
  bool fired = false;
  world.At(absl::Seconds(1), [&] { fired = true; });
  EXPECT_TRUE(Poll(world.host("a")));
  EXPECT_EQ(world.now(), absl::ZeroDuration());
  EXPECT_EQ(CoreOf(world).scheduler().next_event_time(), kSecond);
  world.RunUntil(absl::Hours(2));
  EXPECT_TRUE(fired);
  EXPECT_EQ(world.now(), absl::Hours(2));
}

TEST(World, LayersStackOnPresentAndFutureHosts) {
  struct Refusing final : ForwardingVerbs {
    using ForwardingVerbs::ForwardingVerbs;
    int ForkInit() override { return ENOSYS; }
  };
  World world;
  world.host("early").verbs();
  world.AddLayer([](Host& host, Verbs& below) {
    return host.name() == "spared" ? nullptr
                                   : std::make_unique<Refusing>(below);
  });
  EXPECT_EQ(world.host("early").verbs().ForkInit(), ENOSYS);
  EXPECT_EQ(world.host("late").verbs().ForkInit(), ENOSYS);
  EXPECT_EQ(world.host("spared").verbs().ForkInit(), 0);
}

TEST(World, AFindingListsTheFirstFaultsAndTheLatest) {
  World world;
  for (int i = 1; i <= 100; ++i) CoreOf(world).NoteFault(absl::StrCat(i));
  world.Report({.message = "broken"});
  EXPECT_EQ(
      world.findings()[0].faults,
      (std::vector<std::string>{"1", "2", "3", "4", "(88 more)", "93", "94",
                                "95", "96", "97", "98", "99", "100"}));
}

}  // namespace
}  // namespace faultline::sim
