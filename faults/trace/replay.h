// Repeats a trace's set-up and teardown calls on the simulator, to learn which
// of its failures follow from the others.
#ifndef FAULTLINE_FAULTS_TRACE_REPLAY_H_
#define FAULTLINE_FAULTS_TRACE_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "faults/trace/recording.h"
#include "faults/trace/replay_device.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

// Over all passes. A replay starts again after each new kind of cause.
inline constexpr size_t kMaxReplayedCalls = 5'000'000;

struct Verdict {
  enum class Kind : uint8_t {
    kFine,         // Nothing went wrong.
    kInjected,     // The trace names the rule that did it.
    kCause,        // The simulator would not have done this by itself.
    kConsequence,  // It does this by itself, given the causes so far.
  };

  Kind kind = Kind::kFine;
  // The simulator's words for a consequence, if any; see Replay::reasons.
  const char* reason = "";
};

// A call that succeeded in the trace, and that the simulator refuses.
struct Difference {
  const RecordedCall* call = nullptr;
  int error = 0;
  std::string reason;
};

struct Replay {
  ReplayDevice device;
  std::vector<Verdict> verdicts;       // By RecordedCall::index.
  std::set<std::string> reasons = {};  // Those point into it.
  size_t calls_played = 0;
  std::optional<Difference> first_difference;
  std::vector<sim::Finding> findings;
};

// `profile` overrides the choice of a device.
absl::StatusOr<Replay> ReplayCalls(const Recording& recording,
                                   absl::string_view profile = {},
                                   size_t max_calls = kMaxReplayedCalls);

// The rule of a "fault" line, if this release can read it.
std::optional<Rule> RuleOf(const TraceLine* fault);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_REPLAY_H_
