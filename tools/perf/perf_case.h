// One measurement between two hosts.
#ifndef FAULTLINE_TOOLS_PERF_PERF_CASE_H_
#define FAULTLINE_TOOLS_PERF_PERF_CASE_H_

#include <cstdint>

namespace faultline::perf {

inline constexpr uint32_t kMostBytes = 8 << 20;
inline constexpr uint32_t kMostIterations = 100'000'000;
// Transfers in flight in a stream, as perftest has by default.
inline constexpr uint32_t kWindow = 128;

enum class Test : uint8_t { kSendLatency, kSendBandwidth, kPutBandwidth };
enum class Tool : uint8_t { kFaultline, kPerftest, kUcx };

// Its result is the seconds that one transfer takes: half a round trip, or its
// share of a stream.
struct PerfCase {
  bool is_valid() const {
    return test <= Test::kPutBandwidth && tool <= Tool::kUcx && bytes >= 1 &&
           bytes <= kMostBytes && iterations >= 1 &&
           iterations <= kMostIterations;
  }
  uint32_t warm_ups() const { return iterations / 10 + 1; }

  Test test;
  Tool tool;
  uint32_t bytes;
  uint32_t iterations;
};

}  // namespace faultline::perf

#endif  // FAULTLINE_TOOLS_PERF_PERF_CASE_H_
