// The files that describe a simulated device, under /sys/class/infiniband.
#ifndef FAULTLINE_VERBS_SIM_FABRIC_SYSFS_H_
#define FAULTLINE_VERBS_SIM_FABRIC_SYSFS_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "verbs_sim/fabric/topology.h"

namespace faultline::sim::nic {

// nullopt unless `path` is a file of one of the node's devices.
std::optional<std::string> ReadSysfs(const Node& node, absl::string_view path);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_FABRIC_SYSFS_H_
