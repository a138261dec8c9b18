// What the simulated NICs of one world share.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_NETWORK_H_
#define FAULTLINE_VERBS_SIM_DEVICE_NETWORK_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/verbs/trace_event.h"
#include "verbs_sim/device/registry.h"
#include "verbs_sim/device/topology.h"
#include "verbs_sim/device/wire.h"
#include "verbs_sim/device/work.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/objects/fault_points.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim::nic {

class Requester;

class Network {
 public:
  // A `set` line that has been checked. An empty host or device means all.
  struct Override {
    std::string key;
    std::string value;
    std::string host;
    std::string device;
  };

  Network(Core& core, Descriptors& descriptors)
      : core_(core), descriptors_(descriptors) {}

  Core& core() const { return core_; }
  Descriptors& descriptors() const { return descriptors_; }
  Wire& wire() { return wire_; }
  Registry& registry() { return registry_; }
  FabricCounters& counters() { return counters_; }
  std::vector<char>& bounce_buffer() { return bounce_buffer_; }

  void AddNode(HostId host);
  const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  // The node, with its devices made.
  Node& Equipped(HostId host);
  // Gives the ports of a dead device a new one.
  static void Replace(Device& dead);
  // Null if no port has that address.
  Port* PortAt(const ibv_ah_attr& address, bool by_lid);

  void SetProfile(const Profile& profile);
  void AddOverride(Override setting);
  Profile ProfileOf(const Node& node, absl::string_view device) const;

  void SetFaultPoints(FaultPoints* points) { faults_ = points; }
  FaultPoints& faults() const { return *faults_; }
  bool has_faults() const { return faults_ != nullptr; }
  bool WantsPackets() const { return has_faults() && faults_->WantsPackets(); }
  bool WantsWork() const { return has_faults() && faults_->WantsWork(); }

  // A delay that the seed chooses, to reorder what nothing orders.
  Nanos Jitter(const Device& device) {
    return core_.choices().usual_order() ? 0 : ChooseJitter(device);
  }
  // Grows with each call.
  uint64_t NextStamp() { return ++stamp_; }

  // Call on any change to a QP's state or attributes, a port, a device or a
  // link. What was worked out from those holds while `epoch` stays the same.
  void NoteChange() {
    ++epoch_;
    UnparkAll();
  }
  uint64_t epoch() const { return epoch_; }

  // A parked requester is waiting for a receive. Call UnparkAll on anything
  // else that might give it another answer.
  void Park(Requester& requester) { parked_.push_back(&requester); }
  void UnparkAll() {
    if (!parked_.empty()) UnparkEach();
  }

  std::function<void(ibv_cq*)> on_cq_ready;
  // Pages where arguments were lately found usable, as Call tags them.
  std::array<uintptr_t, 16> good_pages = {};
  // The slots of send queues that have run empty. A QP takes the latest, which
  // are likely to be in the cache.
  std::vector<Ring<SendRequest>> spare_send_slots;

 private:
  void AddPort(Device& device);
  void RefreshProfiles();
  [[gnu::noinline]] Nanos ChooseJitter(const Device& device);
  void UnparkEach();

  Core& core_;
  Descriptors& descriptors_;
  FaultPoints* faults_ = nullptr;
  FabricCounters counters_;
  uint64_t stamp_ = 0;
  uint64_t epoch_ = 1;
  Profile base_profile_;
  std::vector<Override> overrides_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Port*> ports_by_lid_;  // From LID 1.
  std::vector<Requester*> parked_;
  std::vector<char> bounce_buffer_;
  Registry registry_;
  Wire wire_{*this};
};

// Writes a trace event of the process's host.
void Trace(const Process& process, absl::string_view kind,
           std::vector<TraceField> fields);

// A fault's delay may be negative or endless.
Nanos TimeAfter(Nanos time, absl::Duration delay);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_NETWORK_H_
