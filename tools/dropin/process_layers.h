// The recording and injecting layers that one process of `faultline run` stacks
// on its NIC. They pass on to the runner whatever they log.
#ifndef FAULTLINE_TOOLS_DROPIN_PROCESS_LAYERS_H_
#define FAULTLINE_TOOLS_DROPIN_PROCESS_LAYERS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "faults/inject/injecting_verbs.h"
#include "faults/inject/injector.h"
#include "faults/plan/placement.h"
#include "transport/verbs/cm_names.h"
#include "transport/verbs/trace_event.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/cm/fault_points.h"
#include "verbs_sim/remote/connection.h"
#include "verbs_sim/remote/mirrors.h"

namespace faultline::dropin {

// What stands below the layers. It lasts as long as the process.
struct Nic {
  Verbs* verbs = nullptr;
  faults::Target target = faults::Target::kRunner;
  sim::remote::Mirrors* mirrors = nullptr;  // Null on hardware.
};

// Any thread may call.
class ProcessLayers final : private TraceSink,
                            private faults::InjectorObserver {
 public:
  ProcessLayers(sim::remote::RunnerConnection& connection, const Nic& nic,
                std::string host)
      : connection_(connection),
        nic_(nic),
        host_(std::move(host)),
        top_(nic.verbs) {}

  // Stacks the layers that the run in `directory` wants. Call once, first.
  absl::Status Stack(const std::string& directory);

  sim::remote::RunnerConnection& connection() const { return connection_; }
  Verbs& top() const { return *top_; }
  // Null if nothing is injected.
  sim::CmFaultPoints* cm_faults() const { return cm_faults_.get(); }
  void TraceCmCall(CmCall call, int error);
  void SuppressLeak(const void* handle, bool suppressed);

 private:
  absl::Duration Clock();
  std::string PeerOf(const ibv_ah_attr& address);

  void Write(const TraceEvent& event) override;
  void OnSite(const faults::Site& site) override;
  void OnFiring(const faults::Firing& firing) override;
  void OnMet(size_t rule) override;

  sim::remote::RunnerConnection& connection_;
  const Nic nic_;
  const std::string host_;
  Verbs* top_;
  std::unique_ptr<faults::Injector> injector_;
  std::unique_ptr<faults::InjectingVerbs> injecting_;
  std::unique_ptr<sim::CmFaultPoints> cm_faults_;
  std::unique_ptr<Verbs> tracing_;
  std::unique_ptr<Verbs> stepping_;
  std::atomic<uint32_t> moments_seen_ = 0;
  std::atomic<size_t> firings_ = 0;
};

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_PROCESS_LAYERS_H_
