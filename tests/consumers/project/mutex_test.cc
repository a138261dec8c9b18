// Tasks contend for the absl::Mutex of whichever abseil the project has.
#include "absl/synchronization/mutex.h"

#include "faultline/verbs_sim/world.h"
#include "gtest/gtest.h"

namespace {

template <typename Hold>
void Contend(faultline::sim::World& world, absl::Mutex& mutex) {
  world.Run("host", [&mutex](faultline::sim::Host& host) {
    const Hold hold(&mutex);
    host.platform().Sleep(absl::Seconds(1));
  });
}

TEST(Mutex, KeepsOtherTasksOutWithoutStoppingTheRun) {
  faultline::sim::World world;
  absl::Mutex mutex;
  Contend<absl::MutexLock>(world, mutex);
  Contend<absl::MutexLock>(world, mutex);
  Contend<absl::ReaderMutexLock>(world, mutex);
  EXPECT_TRUE(world.Join());
  EXPECT_EQ(world.now(), absl::Seconds(3));
}

}  // namespace
