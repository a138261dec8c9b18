#include "transport/channel/send_buffers.h"

#include <cerrno>
#include <cstddef>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

// A connection that takes all that it can get.
class Hoarder {
 public:
  explicit Hoarder(Rig& rig) : buffers(rig.channel().queues().send_buffers()) {}
  ~Hoarder() {
    for (const auto& [block, use] : held_) buffers.Give(block, use);
  }

  size_t TakeAll(BufferUse use) {
    const size_t before = held_.size();
    for (Block block; (block = buffers.Take(use)).data != nullptr;) {
      held_.emplace_back(block, use);
    }
    return held_.size() - before;
  }

  SendBuffers buffers;

 private:
  std::vector<std::pair<Block, BufferUse>> held_;
};

TEST(SendBuffers, AConnectionHasItsOwnFiveWhateverAnotherHolds) {
  Rig rig({.data = {.max_send_buffers = 10}});
  Hoarder greedy(rig);
  EXPECT_EQ(greedy.TakeAll(BufferUse::kRequest), 10u + 2);
  Hoarder late(rig);
  EXPECT_EQ(late.TakeAll(BufferUse::kParked), 2u);
  EXPECT_EQ(late.TakeAll(BufferUse::kRequest), 2u);
  EXPECT_EQ(late.TakeAll(BufferUse::kControl), 1u);
  EXPECT_TRUE(late.buffers.error().ok());
}

TEST(SendBuffers, AtMostHalfOfTheSharedOnesAreParkedAndAllComeBack) {
  Rig rig({.data = {.max_send_buffers = 10}});
  for (int round = 0; round < 2; ++round) {
    Hoarder hoarder(rig);
    EXPECT_EQ(hoarder.TakeAll(BufferUse::kParked), 5u + 2);
    EXPECT_EQ(hoarder.TakeAll(BufferUse::kRequest), 5u + 2);
  }
}

TEST(SendBuffers, SaysWhyThePoolCannotGrowAndLosesNoShareByIt) {
  Rig rig({.data = {.max_send_buffers = 10}});
  Hoarder hoarder(rig);
  rig.verbs.register_errno = ENOMEM;
  const size_t at_first = hoarder.TakeAll(BufferUse::kRequest);
  EXPECT_FALSE(hoarder.buffers.error().ok());
  rig.verbs.register_errno = 0;
  EXPECT_EQ(at_first + hoarder.TakeAll(BufferUse::kRequest), 10u + 2);
  EXPECT_TRUE(hoarder.buffers.error().ok());
}

}  // namespace
}  // namespace faultline::internal
