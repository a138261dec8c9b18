// Brings about the faults that a workload's scripts ask for, beside those of
// the cell's plan. A plan's faults are placed blindly; these come next to the
// steps that they hit, and next to each other.
#ifndef FAULTLINE_TESTS_WORKLOADS_SABOTEUR_H_
#define FAULTLINE_TESTS_WORKLOADS_SABOTEUR_H_

#include <functional>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "tests/workloads/history.h"
#include "tests/workloads/workload.h"
#include "verbs_sim/objects/fault_points.h"
#include "verbs_sim/world.h"

namespace faultline::workloads {

// Make it before any backend is taken. Host K must be the world's Kth.
class Saboteur final : public sim::FaultPoints {
 public:
  Saboteur(sim::World& world, const Workload& workload);
  ~Saboteur() override;

  void Arm(int host, int peer, const Step& step);
  void Stop();
  const Disturbance& disturbance(int host) const { return disturbed_[host]; }

  bool WantsPackets() override;
  bool WantsWork() override;
  sim::PacketFate OnPacket(const sim::PacketSite& site) override;
  std::optional<sim::WorkFault> OnExecute(const sim::WorkSite& site) override;
  sim::CompletionFate OnCompletion(const sim::WorkSite& site,
                                   ibv_wc_status status) override;
  sim::PacketFate OnEvent(const sim::EventSite& site) override;
  bool RefusesDestroy(const sim::ObjectInfo& object) override;

 private:
  class Layer;
  struct Armed {
    Fault fault;
    int host;
    int skip;
    absl::Duration duration;
    // Of a fault that lasts.
    absl::Duration until;
  };

  // Counts an occurrence. Returns the duration of the fault that hits it.
  std::optional<absl::Duration> Hits(Fault fault, int host);
  bool Lasts(Fault fault, int host);
  void Cut(int host, int peer, const Step& step);
  int HostOf(const sim::QpSite& site) const;

  sim::World& world_;
  // The plan's.
  sim::FaultPoints* const below_;
  sim::FaultPoints none_;
  bool wants_packets_ = false;
  bool wants_work_ = false;
  bool stopped_ = false;
  std::vector<Armed> armed_;
  std::vector<std::function<void()>> repairs_;
  std::vector<Disturbance> disturbed_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_SABOTEUR_H_
