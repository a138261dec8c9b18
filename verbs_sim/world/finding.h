// What the simulator reports when code under test has a bug.
#ifndef FAULTLINE_VERBS_SIM_WORLD_FINDING_H_
#define FAULTLINE_VERBS_SIM_WORLD_FINDING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace faultline::sim {

enum class FindingKind : uint8_t {
  kCrash,
  kHang,
  kLeak,
  kUseAfterDestroy,
  kUnackedEvent,
  kDmaAfterFree,
  kBufferInFlight,
  kCqOverrun,
  kStalePacket,
  kInvariant,
};

// "use-after-destroy".
absl::string_view FindingKindName(FindingKind kind);

struct Finding {
  FindingKind kind = FindingKind::kInvariant;
  std::string host;     // Empty if it concerns no one host.
  std::string object;   // "client/qp2"; empty if it concerns no one object.
  std::string message;  // The same in every build: no address or symbol.
  std::string details;  // Stacks and the like. Never part of a trace.
  int64_t time_ns = 0;
  std::vector<std::string>
      faults;  // Those before it: the first and the latest.

  // "faultline: KIND: ...", on several lines, with no final newline.
  std::string ToString() const;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_FINDING_H_
