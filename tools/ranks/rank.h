// One rank of the multi-node test, on any backend.
#ifndef FAULTLINE_TOOLS_RANKS_RANK_H_
#define FAULTLINE_TOOLS_RANKS_RANK_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/group.h"

namespace faultline::multinode {

struct Pattern {
  absl::string_view name;
  // Asked only of two different ranks.
  bool (*sends)(int from, int to, int ranks);
};

inline constexpr std::array kPatterns = {
    Pattern{"mesh", [](int, int, int) { return true; }},
    Pattern{"ring", [](int from, int to,
                       int ranks) { return to == (from + 1) % ranks; }},
    Pattern{"gather", [](int, int to, int) { return to == 0; }},
    Pattern{"broadcast", [](int from, int, int) { return from == 0; }},
};

struct Method {
  absl::string_view name;
  bool one_sided;
};

inline constexpr std::array kMethods = {Method{"send", false},
                                        Method{"rma", true}};

// In a round, each sender has `window` messages in flight to each of its
// receivers. A barrier ends the round.
struct Load {
  size_t message_bytes = 4096;
  int window = 4;
  int rounds = 2;
};

// Of the whole group.
struct Measurement {
  int64_t messages = 0;
  absl::Duration mean_latency;  // From a post to its completion.
  absl::Duration elapsed;       // The slowest rank's, barriers included.
};

struct RankOptions {
  ContextOptions context;
  GroupOptions group;
  std::vector<Pattern> patterns = {kPatterns.begin(), kPatterns.end()};
  std::vector<Method> methods = {kMethods.begin(), kMethods.end()};
  Load load;
  // Called on rank 0 after each pattern.
  std::function<void(const Pattern&, const Method&, const Measurement&)> report;
};

struct RankResult {
  absl::Status status;
  // Of closing the context, which is done whatever `status` is.
  absl::Status closed;
  int64_t objects_left = 0;
};

// The whole life of a rank: it joins its group, runs each pattern and closes.
RankResult RunRank(const Backend& backend, const RankOptions& job);

// Every rank of `group` must call this alike. Checks every byte received.
absl::StatusOr<Measurement> RunPattern(Context& context, Group& group,
                                       const Pattern& pattern,
                                       const Method& method, const Load& load);

// The bytes of one message, which differ for each `seed`.
void FillPayload(uint64_t seed, absl::Span<char> bytes);
// The offset of the first byte that is not FillPayload's, or bytes.size().
size_t FirstWrongByte(uint64_t seed, absl::Span<const char> bytes);

}  // namespace faultline::multinode

#endif  // FAULTLINE_TOOLS_RANKS_RANK_H_
