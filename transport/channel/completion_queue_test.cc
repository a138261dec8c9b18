#include "transport/channel/completion_queue.h"

#include <cstdint>

#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

TEST(CqRoom, ALaneThatSawEveryCompletionGivesAllItsRoomBack) {
  CqRoom room(100);
  room.Join(60);
  EXPECT_EQ(room.free(), 40);
  room.Leave(60, /*unseen=*/0);
  EXPECT_EQ(room.free(), 100);
  EXPECT_FALSE(room.has_lanes());
}

TEST(CqRoom, UnseenCompletionsKeepTheirRoomUntilALaterLaneHasHadOne) {
  CqRoom room(100);
  room.Join(30);
  const uint64_t contemporary = room.Join(30);
  room.Leave(30, /*unseen=*/5);
  room.NoteCompletion(contemporary);
  EXPECT_EQ(room.free(), 65);

  const uint64_t later = room.Join(30);
  room.Leave(30, /*unseen=*/7);
  EXPECT_EQ(room.free(), 58);
  room.NoteCompletion(later);
  room.NoteCompletion(later);
  EXPECT_EQ(room.free(), 63) << "only the first debt is older than that lane";
}

}  // namespace
}  // namespace faultline::internal
