// Which QPs are attached to which multicast groups.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_MULTICAST_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_MULTICAST_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/types/span.h"
#include "verbs_sim/fabric/topology.h"

namespace faultline::sim::nic {

struct Qp;

// A group exists while it has members.
class MulticastGroups {
 public:
  // In the order in which they joined.
  absl::Span<Qp* const> Members(const ibv_gid& gid) const;
  // How many groups other than `gid` have a member on the device.
  uint64_t CountOthersOn(const Hca& device, const ibv_gid& gid) const;

  void Join(Qp& qp, const ibv_gid& gid);
  bool Leave(Qp& qp, const ibv_gid& gid);  // False if it was no member.
  void LeaveAll(Qp& qp);

 private:
  std::map<std::array<uint8_t, sizeof(ibv_gid)>, std::vector<Qp*>> groups_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_MULTICAST_H_
