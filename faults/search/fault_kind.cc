#include "faults/search/fault_kind.h"

#include <iterator>

#include "absl/strings/string_view.h"

namespace faultline::faults {

absl::string_view NameOf(FaultKind kind) {
  static constexpr absl::string_view kNames[] = {"call error",
                                                 "call delay",
                                                 "call hang",
                                                 "call ignored",
                                                 "completion error",
                                                 "completion lie",
                                                 "completion drop",
                                                 "completion duplicate",
                                                 "completion delay",
                                                 "event",
                                                 "packet",
                                                 "bootstrap",
                                                 "port",
                                                 "partition",
                                                 "device",
                                                 "host crash",
                                                 "point",
                                                 "pause",
                                                 "connection",
                                                 "kill"};
  static_assert(std::size(kNames) == kFaultKindCount);
  return kNames[static_cast<int>(kind)];
}

}  // namespace faultline::faults
