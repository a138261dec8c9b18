// What the operating system of a simulated host knows about its NICs.
#ifndef FAULTLINE_VERBS_SIM_OS_SYSTEM_INFO_H_
#define FAULTLINE_VERBS_SIM_OS_SYSTEM_INFO_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// The NICs are built on this folder, so they answer through an interface.
class SystemInfo {
 public:
  virtual ~SystemInfo() = default;

  virtual uint64_t LockedMemoryLimit(HostId host) = 0;
  // The IP addresses that its own network namespace has on its RoCE ports.
  virtual std::vector<std::string> InterfaceAddresses(HostId host) = 0;
  // A file of a simulated device, under /sys/class/infiniband.
  virtual std::optional<std::string> ReadSystemFile(HostId host,
                                                    absl::string_view path) = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_SYSTEM_INFO_H_
