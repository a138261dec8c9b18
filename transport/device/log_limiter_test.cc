#include "transport/device/log_limiter.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "transport/testing/fake_platform.h"
#include "transport/verbs/mock_verbs.h"

namespace faultline::internal {
namespace {

using Lines = std::vector<std::string>;

class LimitedLog : public testing::Test {
 protected:
  void Log(int count) {
    for (int i = 0; i < count; ++i) {
      limiter_.Log(LogLevel::kInfo, absl::StrCat(++logged_));
    }
  }
  void Pass(absl::Duration duration) {
    platform_.Advance(duration);
    env_.loop->Run();
  }

  MockVerbs verbs_;
  FakePlatform platform_;
  Lines lines_;
  int logged_ = 0;
  Environment env_ = {
      .verbs = verbs_,
      .platform = platform_,
      .loop = EventLoop::Create(platform_, 1).value(),
      .hooks = {.log = [this](LogLevel, absl::string_view line) {
        lines_.emplace_back(line);
      }}};
  LogLimiter limiter_{env_, /*burst=*/2};
};

TEST_F(LimitedLog, LetsABurstThroughAndCountsTheRestASecondLater) {
  Log(5);
  Pass(absl::Milliseconds(999));
  EXPECT_EQ(lines_, (Lines{"1", "2"}));
  Pass(absl::Milliseconds(2));
  EXPECT_EQ(lines_, (Lines{"1", "2", "3 lines were left out; the last: 5"}));
}

TEST_F(LimitedLog, GivesAFloodOneLineASecond) {
  for (int i = 0; i < 105; ++i) {
    Log(3);
    Pass(absl::Milliseconds(100));
  }
  EXPECT_EQ(lines_.size(), 2u + 10);
}

TEST_F(LimitedLog, SavesUpNoMoreThanOneBurstWhileItIsQuiet) {
  Log(2);
  Pass(absl::Hours(1));
  Log(3);
  EXPECT_EQ(lines_, (Lines{"1", "2", "3", "4"}));
}

TEST_F(LimitedLog, FlushGivesTheCountAtOnceAndOnlyOnce) {
  Log(4);
  limiter_.Flush();
  EXPECT_EQ(lines_.back(), "2 lines were left out; the last: 4");
  limiter_.Flush();
  Pass(absl::Hours(1));
  EXPECT_EQ(lines_.size(), 3u);
}

}  // namespace
}  // namespace faultline::internal
