#include "verbs_sim/fabric/wire.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace faultline::sim::nic {

class Wire::InFlight final : public Timer {
 public:
  explicit InFlight(Wire& wire) : wire_(wire) {}

  void Fire() override {
    if (packet.path.destination->Admits(*packet.path.source)) {
      wire_.receiver_(packet);
    } else {
      ++wire_.counters_.packets_lost;
    }
    wire_.free_slots_.push_back(this);
  }

  Packet packet;

 private:
  Wire& wire_;
};

Wire::Wire(Scheduler& scheduler, FabricCounters& counters, Receiver receiver)
    : scheduler_(scheduler),
      counters_(counters),
      receiver_(std::move(receiver)) {}
Wire::~Wire() = default;

Nanos Wire::Occupy(Port& port, uint64_t bytes) {
  const auto time =
      static_cast<Nanos>(bytes * kSecond / port.device->profile.bandwidth);
  const Nanos now = scheduler_.now();
  port.busy_until = std::max(port.busy_until, now) + time;
  // A NIC takes turns between QPs, so nothing short waits for a long message.
  constexpr uint64_t kLongestBurst = uint64_t{kBurstPackets} * 4096;
  if (bytes > kLongestBurst) return port.busy_until;
  port.packets_until = std::max(port.packets_until, now) + time;
  return port.packets_until;
}

void Wire::Launch(Nanos arrival) {
  assert(outgoing_.path.source != nullptr &&
         outgoing_.path.destination != nullptr);
  if (free_slots_.empty()) {
    free_slots_.push_back(
        slots_.emplace_back(std::make_unique<InFlight>(*this)).get());
  }
  InFlight& slot = *free_slots_.back();
  free_slots_.pop_back();
  assert(!slot.pending());
  slot.packet = outgoing_;
  scheduler_.Set(slot, arrival);
}

}  // namespace faultline::sim::nic
