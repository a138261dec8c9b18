// Where an object was made, or a request posted.
#ifndef FAULTLINE_VERBS_SIM_WORLD_ORIGIN_H_
#define FAULTLINE_VERBS_SIM_WORLD_ORIGIN_H_

#include <cstdint>

#include "verbs_sim/world/types.h"

namespace faultline::sim {

// From Core::Here; Core::Describe and Core::AddStack put it in words.
struct Origin {
  Nanos time = 0;
  uint32_t task = 0;   // 0 outside every task.
  uint32_t stack = 0;  // 0 if none was captured.
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_ORIGIN_H_
