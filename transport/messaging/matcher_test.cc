#include "transport/messaging/matcher.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace faultline::internal {
namespace {

// Few enough that keys collide, and enough that the tables grow.
class KeyDraws {
 public:
  uint64_t Below(uint64_t bound) { return random_() % bound; }
  MatchKey OfMessage() {
    return {Below(8), EndpointId{1 + Below(3)},
            static_cast<uint32_t>(Below(2))};
  }
  MatchKey OfReceive() {
    MatchKey key = OfMessage();
    if (Below(2) == 0) key.source = {};
    return key;
  }
  uint64_t Mask(bool masks) { return masks && Below(4) == 0 ? Below(8) : 0; }

 private:
  std::mt19937 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

bool Accepts(const MatchKey& wanted, uint64_t ignore, const MatchKey& message) {
  return (wanted.tag | ignore) == (message.tag | ignore) &&
         wanted.context == message.context &&
         (wanted.source == message.source || wanted.source == EndpointId{});
}

// Takes the first that fits out of `items`. Null if there is none.
template <typename Item>
Item* TakeOldest(std::vector<Item*>& items, auto fits) {
  const auto found = std::ranges::find_if(items, fits);
  if (found == items.end()) return nullptr;
  Item* item = *found;
  items.erase(found);
  return item;
}

TEST(Matcher, AMessageGoesToTheOldestReceiveThatFitsIt) {
  for (const bool masks : {false, true}) {
    KeyDraws draws;
    Matcher matcher;
    std::deque<Operation> storage;
    std::vector<Operation*> waiting;
    for (int step = 0; step < 2000; ++step) {
      if (draws.Below(2) == 0) {
        Operation& receive = storage.emplace_back();
        receive.key = draws.OfReceive();
        receive.ignore = draws.Mask(masks);
        matcher.MakeRoom();
        matcher.AddReceive(waiting.emplace_back(&receive));
      } else if (draws.Below(8) == 0 && !waiting.empty()) {
        const auto cancelled = waiting.begin() + draws.Below(waiting.size());
        matcher.RemoveReceive(*cancelled);
        waiting.erase(cancelled);
      } else {
        const MatchKey key = draws.OfMessage();
        ASSERT_EQ(matcher.TakeReceive(key),
                  TakeOldest(waiting,
                             [&](const Operation* receive) {
                               return Accepts(receive->key, receive->ignore,
                                              key);
                             }))
            << step;
      }
    }
  }
}

TEST(Matcher, AReceiveTakesTheOldestMessageThatFitsIt) {
  KeyDraws draws;
  Matcher matcher;
  std::deque<Unexpected> storage;
  std::vector<Unexpected*> kept;
  for (int step = 0; step < 2000; ++step) {
    if (draws.Below(2) == 0) {
      storage.emplace_back().key = draws.OfMessage();
      matcher.AddMessage(kept.emplace_back(&storage.back()));
      continue;
    }
    const MatchKey wanted = draws.OfReceive();
    const uint64_t ignore = draws.Mask(true);
    Unexpected* found = matcher.FindMessage(wanted, ignore);
    ASSERT_EQ(found, TakeOldest(kept,
                                [&](const Unexpected* message) {
                                  return Accepts(wanted, ignore, message->key);
                                }))
        << step;
    if (found != nullptr) matcher.RemoveMessage(found);
    ASSERT_EQ(matcher.has_messages(), !kept.empty());
  }
}

}  // namespace
}  // namespace faultline::internal
