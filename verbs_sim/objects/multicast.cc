#include "verbs_sim/objects/multicast.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "verbs_sim/objects/qp.h"

namespace faultline::sim::nic {

absl::Span<Qp* const> MulticastGroups::Members(const ibv_gid& gid) const {
  const auto group = groups_.find(std::to_array(gid.raw));
  if (group == groups_.end()) return {};
  return group->second;
}

uint64_t MulticastGroups::CountOthersOn(const Hca& device,
                                        const ibv_gid& gid) const {
  const auto is_here = [&](const Qp* qp) { return &qp->device == &device; };
  return std::count_if(groups_.begin(), groups_.end(), [&](const auto& group) {
    return group.first != std::to_array(gid.raw) &&
           std::any_of(group.second.begin(), group.second.end(), is_here);
  });
}

void MulticastGroups::Join(Qp& qp, const ibv_gid& gid) {
  assert(qp.type == IBV_QPT_UD);
  Leave(qp, gid);  // Joining twice is joining once.
  groups_[std::to_array(gid.raw)].push_back(&qp);
  ++qp.groups_joined;
}

bool MulticastGroups::Leave(Qp& qp, const ibv_gid& gid) {
  const auto group = groups_.find(std::to_array(gid.raw));
  if (group == groups_.end() || std::erase(group->second, &qp) == 0) {
    return false;
  }
  if (group->second.empty()) groups_.erase(group);
  assert(qp.groups_joined > 0);
  --qp.groups_joined;
  return true;
}

void MulticastGroups::LeaveAll(Qp& qp) {
  if (std::exchange(qp.groups_joined, 0) == 0) return;
  for (auto& [gid, members] : groups_) std::erase(members, &qp);
  std::erase_if(groups_,
                [](const auto& group) { return group.second.empty(); });
}

}  // namespace faultline::sim::nic
