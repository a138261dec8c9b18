// The world of one run, with its plan, as its clients see it.
#ifndef FAULTLINE_TOOLS_RUNNER_SIMULATION_H_
#define FAULTLINE_TOOLS_RUNNER_SIMULATION_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "faults/inject/injector.h"
#include "tools/runner/clients.h"
#include "tools/runner/run.h"
#include "tools/runner/run_directory.h"
#include "tools/runner/system_view.h"
#include "verbs_sim/remote/server.h"
#include "verbs_sim/remote/verbs_service.h"
#include "verbs_sim/world.h"

namespace faultline::runner {

struct ThreadStack {
  std::string name;
  std::string addresses;
  bool busy = false;  // It polls or spins, where an idle one would sleep.
};

// One thread uses it. Its arguments must outlive it.
class Simulation final : private sim::remote::Server::Handler,
                         private faults::InjectorObserver {
 public:
  Simulation(const RunRequest& request, const RunDirectory& directory,
             CrashDetector& crashes)
      : request_(request), directory_(directory), crashes_(crashes) {}

  absl::Status Start();
  // Only the descendants of `root` may join.
  void AdmitBelow(pid_t root) { root_ = root; }

  // In real time: serves clients and runs the world, for no longer than until
  // `deadline`.
  void Step(absl::Duration deadline);
  // Lets time pass at once until a client has something to see, or nothing is
  // left to happen. False if that changed nothing that they could see.
  bool SkipAhead();

  // Brings the world's clock up to the real one, unless it is virtual.
  void CatchUp();
  // In the clients too; see AppliedPlan::StopFaults.
  void StopFaults();
  // One that the plan has restarted, and that has yet to be started again.
  std::optional<KilledProcess> TakeRestart();

  // Since the start of the run, with the time that was skipped.
  absl::Duration Now() const;
  // Changes whenever a client calls, or is shown something.
  uint64_t progress() const;
  // The same, but for the calls that a loop makes while it waits.
  uint64_t achievements() const { return changes_ + verbs_->deliveries(); }
  void NoteUnmapped(const ClientProcess& client) {
    verbs_->NoteUnmapped(*client.session);
  }
  bool AwaitsFirstPeer(const ClientProcess& client) const {
    return verbs_->AwaitsFirstPeer(*client.session);
  }

  // Through the connection manager.
  bool Listens(pid_t pid) {
    const ClientProcess* client = LiveClient(pid);
    return client != nullptr && verbs_->Listens(*client->session);
  }
  // The first fault of the run, if any.
  const std::optional<faults::Firing>& first_fault() const {
    return first_fault_;
  }

  sim::remote::Server& server() { return *server_; }
  sim::World& world() { return applied_->world(); }
  faults::AppliedPlan& applied() { return *applied_; }
  SystemView& view() { return *view_; }
  faults::FaultLog log();
  // By process id; those that have left too.
  std::map<pid_t, ClientProcess>& clients() { return clients_; }
  // Null unless it is in the run now.
  ClientProcess* LiveClient(pid_t pid);

  // Hears of each timed action, before a crash kills any process.
  std::function<void(const faults::Rule&, const std::string& host)> on_action;
  std::function<void()> on_stop;  // And that the faults have stopped.
  bool ends_servers = false;      // They have been sent TERM.
  // Hears that TakeRestart has something.
  std::function<void()> on_restart;
  // Hears of each call that makes an object, or may have.
  std::function<void(const ClientProcess&)> on_success;
  // The addresses of a thread that waits for its answer, by the id that its
  // process knows.
  std::function<std::string(pid_t pid, pid_t thread)> stack_of;
  // Of a process that has joined.
  std::function<std::vector<ThreadStack>(pid_t pid)> threads_of;

 private:
  absl::Status Admit(pid_t pid, const std::string& host) override;
  void OnJoin(sim::remote::Session& session) override;
  void OnCall(sim::remote::Session& session) override;
  void Settle() override;
  void OnLeave(sim::remote::Session& session) override;
  void OnFiring(const faults::Firing& firing) override;
  void OnUndo(size_t rule, const std::string& host) override;
  void QueueAction(faults::Rule rule, const std::string& host);

  uint32_t NameOfCaller(ClientProcess& client);
  void NoteListener(const sim::remote::ClientMailbox& mailbox);
  void ServeReport(ClientProcess& client, sim::remote::ClientMailbox& mailbox);
  std::string StackOfCaller(bool urgent);
  bool FindsProcess(const faults::Rule& rule, const sim::Host& host);
  void CarryOutActions();
  void CarryOut(const faults::Rule& rule, const std::string& host);
  void FindAwaitedMoments();
  absl::Status ShowHost(const std::string& name);

  const RunRequest& request_;
  const RunDirectory& directory_;
  CrashDetector& crashes_;
  pid_t root_ = 0;
  // The world goes first: its processes' memory belongs to the server.
  std::unique_ptr<sim::remote::Server> server_;
  std::unique_ptr<faults::AppliedPlan> applied_;
  std::optional<sim::remote::VerbsService> verbs_;
  std::map<pid_t, ClientProcess> clients_;
  std::optional<SystemView> view_;
  // Those that a client's rule waits for, and that have not come.
  std::set<std::string> awaited_moments_;
  // Of `at` rules, with their hosts; not yet followed up.
  std::vector<std::pair<faults::Rule, std::string>> actions_;
  std::vector<KilledProcess> killed_;
  std::optional<faults::Firing> first_fault_;
  const sim::remote::Session* caller_ = nullptr;  // While it is being served.
  uint64_t calls_ = 0;
  uint64_t changes_ = 0;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_SIMULATION_H_
