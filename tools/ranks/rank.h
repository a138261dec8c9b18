// The whole life of one rank of the multi-node test, on any backend.
#ifndef FAULTLINE_TOOLS_RANKS_RANK_H_
#define FAULTLINE_TOOLS_RANKS_RANK_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "tools/ranks/patterns.h"

namespace faultline::multinode {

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

RankResult RunRank(const Backend& backend, const RankOptions& job);

}  // namespace faultline::multinode

#endif  // FAULTLINE_TOOLS_RANKS_RANK_H_
