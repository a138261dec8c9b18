#include "verbs_sim/world/types.h"

#include <string>

#include "absl/time/time.h"

namespace faultline::sim {

std::string FormatNanos(Nanos time) {
  return absl::FormatDuration(absl::Nanoseconds(time));
}

}  // namespace faultline::sim
