// Something that happened, in the terms that selectors use.
#ifndef FAULTLINE_FAULTS_INJECT_OCCURRENCE_H_
#define FAULTLINE_FAULTS_INJECT_OCCURRENCE_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "faults/plan/placement.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// Fields mean what they do in Selectors. One that is left empty or kAny matches
// no rule that selects on it.
struct Occurrence {
  FaultStage stage = FaultStage::kCall;
  Where where = {};
  absl::string_view dev = {};
  int port = kAny;
  absl::string_view peer = {};
  int qp = kAny;
  int cq = kAny;
  int mr = kAny;
  int from = kAny;
  int to = kAny;
  int state = kAny;
  int queue = kAny;
  int opcode = kAny;  // For a chain, that of its first request.
  absl::string_view kind = {};
  int type = kAny;
  absl::string_view name = {};

  int chain_length = 0;
  uint32_t chain_opcodes = 0;  // Bit N: some request has ibv_wr_opcode N.
  // For a completion that is already an error, which is counted but can be
  // neither failed nor lied about.
  bool failed = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_OCCURRENCE_H_
