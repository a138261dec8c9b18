// Visits every state of a small system.
#ifndef FAULTLINE_TRANSPORT_TESTING_EXPLORE_H_
#define FAULTLINE_TRANSPORT_TESTING_EXPLORE_H_

#include <cstddef>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "gtest/gtest.h"

namespace faultline::internal {

// Follows every order of the moves that `moves(state)` gives, as the states
// that they lead to, and calls `at_end(state)` where there is none. Fails if
// the moves can go on for ever. Returns the number of states.
template <typename State, typename Moves, typename AtEnd>
size_t Explore(const State& start, Moves moves, AtEnd at_end) {
  // States are told apart by their bytes.
  static_assert(std::has_unique_object_representations_v<State>);
  constexpr size_t kMostStates = 100'000;
  std::unordered_map<std::string, bool> on_path;
  const auto visit = [&](const auto& self, const State& state) -> void {
    const auto [entry, is_new] = on_path.emplace(
        std::string(reinterpret_cast<const char*>(&state), sizeof state), true);
    bool& is_on_path = entry->second;
    if (!is_new) {
      EXPECT_FALSE(is_on_path) << "the exchange need never end";
      return;
    }
    ASSERT_LT(on_path.size(), kMostStates);
    const std::vector<State> next = moves(state);
    if (next.empty()) at_end(state);
    for (const State& each : next) {
      if (!testing::Test::HasFailure()) self(self, each);
    }
    is_on_path = false;
  };
  visit(visit, start);
  return on_path.size();
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_TESTING_EXPLORE_H_
