// The failures that calls and completions really give, and why.
#ifndef FAULTLINE_FAULTS_PLAN_ERRNOS_H_
#define FAULTLINE_FAULTS_PLAN_ERRNOS_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/plan/circumstances.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// One way in which a correct caller's call or request fails.
struct Cause {
  enum Habit : uint8_t {
    kMayLast,
    kPasses,       // It cannot go on for ever.
    kLeavesErrno,  // The call returns null, and does not say why.
    kMisbehaves,   // Only a driver with a bug gives it.
  };

  bool IsPossibleIn(Circumstances circumstances) const {
    return habit != kMisbehaves && (circumstances & needs) == needs;
  }

  int code = 0;  // An errno, or an ibv_wc_status.
  // Where that comes from, in rdma-core or Linux.
  absl::string_view source;
  Circumstances needs = 0;
  Habit habit = kMayLast;
};

// For a verb or an rdma_* call, the likeliest first. Empty if it cannot fail. A
// plan may inject any other errno too.
absl::Span<const Cause> CausesOf(Where call);
// Only their errnos.
std::vector<int> ErrnosOf(Where call);

// For a request on `queue`, the likeliest first. `opcode` is an ibv_wc_opcode,
// or kAny.
absl::Span<const Cause> CausesOf(int queue, int opcode);

// The row for the errno or status of `effect`; null if the table has none.
const Cause* FindCause(Where where, int queue, int opcode,
                       const Effect& effect);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_ERRNOS_H_
