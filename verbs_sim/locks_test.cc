#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "gtest/gtest.h"
#include "verbs_sim/world.h"

namespace faultline::sim {
namespace {

// Three tasks each wait while they hold the lock, as a verb call may.
template <typename Mutex, typename Hold>
void ExpectExclusion(Hold hold) {
  World world({.seed = 1});
  // Never destroyed: an abseil built with NDEBUG lacks the destructor's symbol.
  static Mutex& mutex = *new Mutex;
  int inside = 0;
  for (int i = 0; i < 3; ++i) {
    world.Run("a", [&](Host& host) {
      const auto guard = hold(mutex);
      EXPECT_EQ(++inside, 1);
      host.platform().Sleep(absl::Seconds(1));
      --inside;
    });
  }
  EXPECT_TRUE(world.Join());
  EXPECT_EQ(world.now(), absl::Seconds(3));
}

TEST(Locks, EachKindKeepsOtherTasksOutWithoutStoppingTheRun) {
  const auto once = [](auto& mutex) { return std::unique_lock(mutex); };
  ExpectExclusion<std::mutex>(once);
  ExpectExclusion<std::shared_mutex>(once);
  ExpectExclusion<std::recursive_mutex>(
      [&](auto& mutex) { return std::pair(once(mutex), once(mutex)); });
  ExpectExclusion<std::recursive_mutex>([&](auto& mutex) {
    std::unique_lock first(mutex, std::try_to_lock);
    return std::pair(std::move(first), once(mutex));
  });
  ExpectExclusion<absl::Mutex>([](absl::Mutex& mutex) {
#if !defined(ABSL_LTS_RELEASE_VERSION) || ABSL_LTS_RELEASE_VERSION >= 20250814
    return std::make_unique<absl::MutexLock>(mutex);
#else
    return std::make_unique<absl::MutexLock>(&mutex);
#endif
  });
}

TEST(Locks, ALoopThatRetakesItsMutexAtOnceStarvesNobody) {
  World world({.time_limit = absl::Seconds(1)});
  std::mutex mutex;
  bool stop = false;
  world.Run("a", [&](Host& host) {
    for (;;) {
      std::lock_guard lock(mutex);
      if (stop) return;
      host.platform().Sleep(absl::Milliseconds(1));
    }
  });
  world.Run("a", [&](Host&) {
    std::lock_guard lock(mutex);
    stop = true;
  });
  EXPECT_TRUE(world.Join());
}

TEST(Locks, AConditionVariableWakesATaskAndAMissedSignalIsAHang) {
  for (const bool signal : {true, false}) {
    World world;
    std::mutex mutex;
    std::condition_variable changed;
    bool ready = false;
    world.Run("a", [&](Host&) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return ready; });
    });
    world.Run("a", [&](Host&) {
      std::lock_guard lock(mutex);
      ready = true;
      if (signal) changed.notify_one();
    });
    ASSERT_EQ(world.Join(), signal);
    if (signal) continue;
    EXPECT_TRUE(absl::StrContains(world.findings()[0].message,
                                  "a/task1 waits for a condition variable"));
  }
}

TEST(Locks, WorldsOnSeveralThreadsCanShareAMutex) {
  std::mutex mutex;
  int count = 0;
  const auto run = [&] {
    World world;
    world.Run("a", [&](Host&) {
      for (int i = 0; i < 10'000; ++i) {
        std::lock_guard lock(mutex);
        ++count;
      }
    });
    EXPECT_TRUE(world.Join());
  };
  std::thread other(run);
  run();
  other.join();
  EXPECT_EQ(count, 20'000);
}

}  // namespace
}  // namespace faultline::sim
