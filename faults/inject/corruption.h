// False values for the fields of a good completion.
#ifndef FAULTLINE_FAULTS_INJECT_CORRUPTION_H_
#define FAULTLINE_FAULTS_INJECT_CORRUPTION_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "faults/plan/plan.h"

namespace faultline::faults {

// True values from nearby, which make the most plausible false ones.
struct Neighbours {
  std::optional<uint64_t> previous_wr_id;  // On the same CQ.
  uint32_t other_qp_num = 0;               // 0 if there is no other QP.
};

// Changes `field`, always to a different value, and nothing else.
void Corrupt(WcField field, Lie lie, const Neighbours& neighbours, ibv_wc& wc);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_CORRUPTION_H_
