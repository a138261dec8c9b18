// The failures that calls and completions really give.
#ifndef FAULTLINE_FAULTS_PLAN_ERRNOS_H_
#define FAULTLINE_FAULTS_PLAN_ERRNOS_H_

#include "absl/types/span.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// The errnos that a correct caller can get from a verb or an rdma_* call, the
// likeliest first. Empty if it cannot fail. A plan may inject any other too.
absl::Span<const int> ErrnosOf(Where call);

// The error statuses, flushes aside, that a request on `queue` can end in, the
// likeliest first. `opcode` is an ibv_wc_opcode, or kAny.
absl::Span<const int> StatusesOf(int queue, int opcode);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_ERRNOS_H_
