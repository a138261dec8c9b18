// The small types that every part of the simulator shares.
#ifndef FAULTLINE_VERBS_SIM_WORLD_TYPES_H_
#define FAULTLINE_VERBS_SIM_WORLD_TYPES_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/time/time.h"

namespace faultline::sim {

// Virtual time since the start of the run, or a length of it.
using Nanos = int64_t;
inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kNever = std::numeric_limits<Nanos>::max();

// `duration` after `time`; saturates.
constexpr Nanos Later(Nanos time, Nanos duration) {
  return time + std::clamp<Nanos>(duration, 0, kNever - time);
}

// "1.5ms".
inline std::string FormatNanos(Nanos time) {
  return absl::FormatDuration(absl::Nanoseconds(time));
}

// Hosts are numbered from 0 in the order in which they were first named.
using HostId = int;
inline constexpr HostId kNoHost = -1;

// A host's IPv4 address on the bootstrap network, in host byte order: 10.0.0.1
// for the first.
constexpr uint32_t AddressOf(HostId host) {
  return 0x0a000001 + static_cast<uint32_t>(host);
}

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_TYPES_H_
