#include "faults/logs/word_set.h"

#include <cstddef>
#include <deque>
#include <utility>

#include "absl/strings/ascii.h"

namespace faultline::faults {
namespace {

constexpr uint32_t kRow = 256;

}  // namespace

WordSet::WordSet(absl::Span<const absl::string_view> words) : next_(kRow) {
  // First a tree of the words, in which 0 means that there is no branch.
  for (const absl::string_view word : words) {
    uint32_t state = 0;
    for (size_t i = 0; i < word.size() && state != kFound; ++i) {
      const size_t edge = state + static_cast<uint8_t>(word[i]);
      if (i + 1 == word.size()) {
        next_[edge] = kFound;
      } else if (next_[edge] == 0) {
        next_[edge] = static_cast<uint32_t>(next_.size());
        next_.resize(next_.size() + kRow);
      }
      state = next_[edge];
    }
  }
  // Then each missing branch leads where the longest proper suffix's does.
  std::deque<std::pair<uint32_t, uint32_t>> pending = {{0, 0}};
  for (; !pending.empty(); pending.pop_front()) {
    const auto [state, suffix] = pending.front();
    for (uint32_t byte = 0; byte < kRow; ++byte) {
      if (absl::ascii_isupper(byte)) continue;
      uint32_t& branch = next_[state + byte];
      const uint32_t fallback = state == 0 ? 0 : next_[suffix + byte];
      if (branch == 0 || fallback == kFound) {
        branch = fallback;
      } else if (branch != kFound) {
        pending.emplace_back(branch, fallback);
      }
    }
    for (char c = 'a'; c <= 'z'; ++c) {
      next_[state + absl::ascii_toupper(c)] = next_[state + c];
    }
  }
}

bool WordSet::AnyIn(absl::string_view text) const {
  // Plain pointers, so that it is fast without optimisation too.
  const uint32_t* const next = next_.data();
  const auto* byte = reinterpret_cast<const uint8_t*>(text.data());
  const uint8_t* const end = byte + text.size();
  uint32_t state = 0;
  while (byte != end && state != kFound) state = next[state + *byte++];
  return state == kFound;
}

}  // namespace faultline::faults
