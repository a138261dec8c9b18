// The selectors and counts by which a plan can name a recorded call.
#ifndef FAULTLINE_FAULTS_TRACE_CALL_POSITIONS_H_
#define FAULTLINE_FAULTS_TRACE_CALL_POSITIONS_H_

#include <cstdint>
#include <vector>

#include "faults/plan/plan.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

// The host and, where it has several, the process.
Selectors SelectProcess(const RecordedProcess* process);
// Adds qp=, cq= or mr=, if `object` is one of those.
void SelectObject(const RecordedObject* object, Selectors& select);

class CallPositions {
 public:
  explicit CallPositions(const Recording& recording);

  // A rule with no effect that matches `call` and those like it. It names the
  // call's own object where it can, since that survives a change of timing.
  static Rule RuleFor(const RecordedCall& call);
  // Which match of that rule `call` is.
  uint64_t Nth(const RecordedCall& call) const { return at_[call.index].nth; }
  bool IsLastMatch(const RecordedCall& call) const {
    return at_[call.index].is_last;
  }

 private:
  struct Position {
    uint64_t nth = 0;
    bool is_last = true;
  };

  std::vector<Position> at_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_CALL_POSITIONS_H_
