#include "verbs_sim/objects/cluster.h"

#include <algorithm>
#include <iterator>

#include "verbs_sim/objects/work_queue.h"

namespace faultline::sim::nic {

Cluster::Cluster(Core& core, Descriptors& descriptors, Wire::Receiver receiver)
    : core(core),
      descriptors(descriptors),
      wire(core.scheduler(), counters, std::move(receiver)) {}

Cluster::~Cluster() = default;

void Cluster::AddHost(HostId host) {
  hosts.push_back({*this, topology.AddNode(host, core.HostName(host))});
}

DeviceResources& Cluster::ResourcesOf(const Hca& device) {
  std::unique_ptr<DeviceResources>& resources = resources_[&device];
  if (resources == nullptr) {
    resources = std::make_unique<DeviceResources>(device);
  }
  return *resources;
}

// Mostly none; otherwise enough for a round trip or several to get in between.
Nanos Cluster::Jitter(const Hca& device) {
  static constexpr Nanos kLatencies[] = {0, 0, 0, 0, 0, 1, 3, 8};
  constexpr Nanos kLongestUnit = 10 * kMicrosecond;
  return kLatencies[core.choices().Choose(std::size(kLatencies))] *
         std::min(static_cast<Nanos>(device.profile.latency), kLongestUnit);
}

void Cluster::NoteChange() {
  for (const std::function<void()>& callback : change_callbacks_) callback();
  change_callbacks_.clear();
}

}  // namespace faultline::sim::nic
