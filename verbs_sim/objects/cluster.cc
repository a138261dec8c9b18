#include "verbs_sim/objects/cluster.h"

#include <algorithm>
#include <iterator>

#include "verbs_sim/objects/work_queue.h"

namespace faultline::sim::nic {

Cluster::Cluster(Core& core, Descriptors& descriptors, Receiver receiver)
    : core_(core),
      descriptors_(descriptors),
      wire_(core.scheduler(), counters_,
            std::bind_front(receiver, std::ref(*this))) {}

Cluster::~Cluster() = default;

void Cluster::AddHost(HostId host) {
  hosts_.push_back({*this, topology_.AddNode(host, core_.HostName(host))});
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
  return kLatencies[core_.choices().Choose(std::size(kLatencies))] *
         std::min(static_cast<Nanos>(device.profile.latency), kLongestUnit);
}

void Cluster::NoteChange() {
  for (const std::function<void()>& callback : change_callbacks_) callback();
  change_callbacks_.clear();
}

}  // namespace faultline::sim::nic
