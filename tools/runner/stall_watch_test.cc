#include "tools/runner/stall_watch.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/time/clock.h"
#include "gtest/gtest.h"

namespace faultline::runner {
namespace {

// What a child that runs `body` is doing, once it is stalled or after `looks`.
Activity ActivityOf(void (*body)(), int looks = 10'000) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(1);
  }
  StallWatch watch;
  for (int i = 0; i < looks; ++i) {
    if (watch.Look(getpid(), {}, absl::Seconds(i)) > absl::Seconds(1)) break;
    absl::SleepFor(absl::Milliseconds(1));
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return watch.activities().at(0);
}

TEST(StallWatch, TellsAServerThatAccepts) {
  const Activity activity = ActivityOf([] {
    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    const sockaddr unnamed = {.sa_family = AF_UNIX};
    if (bind(listener, &unnamed, sizeof(sa_family_t)) != 0) return;
    listen(listener, 1);
    accept(listener, nullptr, nullptr);
  });
  EXPECT_TRUE(activity.stalled && activity.accepts && !activity.reads_input);
  ASSERT_EQ(activity.waits.size(), 1U);
  EXPECT_EQ(activity.waits.begin()->first, sim::WaitKind::kSystemCall);
}

template <int kFd>
void ReadFromAnEmptyPipe() {
  int ends[2];
  if (pipe(ends) == 0)
    _exit(static_cast<int>(read(dup2(ends[0], kFd), ends, 1)));
}

TEST(StallWatch, TellsStandardInputFromOtherFiles) {
  const Activity input = ActivityOf(ReadFromAnEmptyPipe<STDIN_FILENO>);
  EXPECT_TRUE(input.stalled && input.reads_input);
  const Activity other = ActivityOf(ReadFromAnEmptyPipe<50>);
  EXPECT_TRUE(other.stalled && !other.reads_input && !other.accepts);
}

TEST(StallWatch, AWaitWithATimeLimitIsNoStall) {
  EXPECT_TRUE(ActivityOf([] { poll(nullptr, 0, -1); }).stalled);
  EXPECT_FALSE(ActivityOf([] { poll(nullptr, 0, 60'000); }, 50).stalled);
}

}  // namespace
}  // namespace faultline::runner
