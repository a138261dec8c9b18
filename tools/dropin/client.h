// One process as a client of `faultline run`: its connection, and the recording
// and injecting layers that it stacks on its NIC.
#ifndef FAULTLINE_TOOLS_DROPIN_CLIENT_H_
#define FAULTLINE_TOOLS_DROPIN_CLIENT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "faults/inject/injecting_verbs.h"
#include "faults/inject/injector.h"
#include "faults/plan/placement.h"
#include "tools/dropin/cm_link.h"
#include "transport/verbs/trace_event.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/remote/connection.h"
#include "verbs_sim/remote/mirrors.h"

namespace faultline::dropin {

// What stands below the layers. It lasts as long as the process.
struct Nic {
  Verbs* verbs = nullptr;
  faults::Target target = faults::Target::kRunner;
  sim::remote::Mirrors* mirrors = nullptr;  // Null on hardware.
};

// Each drop-in libibverbs defines this. It is called once.
absl::StatusOr<Nic> OpenNic(sim::remote::RunnerConnection& connection);

// Any thread may call.
class Client final : public CmLink,
                     private TraceSink,
                     private faults::InjectorObserver {
 public:
  // This process's client, which joins the run on first use, and again in a
  // forked child. If it cannot, says why once and gives null. Preserves errno.
  static Client* Get();
  // The top of Get's layers; without a client, a table with no devices.
  static Verbs& Table();

  int Ask(sim::remote::CmOp op, sim::remote::CmMessage& message,
          int* descriptor) override;
  int AwaitEvent(int fd) override { return connection_.AwaitEvent(fd); }
  int Enter(faults::CmCall call) override;
  void Leave(faults::CmCall call, int error) override;
  void KeepOpen(ibv_context* context) override { Excuse(context, true); }

 private:
  friend class Membership;

  Client(sim::remote::RunnerConnection& connection, const Nic& nic,
         std::string host)
      : connection_(connection),
        nic_(nic),
        host_(std::move(host)),
        top_(nic.verbs) {}

  absl::Status StackLayers(const std::string& directory);
  absl::Duration Clock();
  void Excuse(const void* handle, bool excused);
  std::string PeerOf(const ibv_ah_attr& address);
  void TraceCmCall(faults::CmCall call, int error);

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
  std::unique_ptr<Verbs> tracing_;
  std::atomic<uint32_t> moments_seen_ = 0;
  std::atomic<size_t> sites_ = 0;
};

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_CLIENT_H_
