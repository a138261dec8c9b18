// A simulated world: hosts with NICs, a fabric, and a virtual clock.
//
//   sim::World world;
//   world.Run("server", [](sim::Host& host) { Serve(host.backend()); });
//   world.Run("client", [](sim::Host& host) { Call(host.backend()); });
//   for (const sim::Finding& finding : world.Finish()) {
//     ADD_FAILURE() << finding.ToString();
//   }
//
// A test may also use a host's backend directly, outside every task. An empty
// poll or a wait then runs the rest of the world.
#ifndef FAULTLINE_VERBS_SIM_WORLD_H_
#define FAULTLINE_VERBS_SIM_WORLD_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "../transport/platform/backend.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "world/finding.h"
#include "world/options.h"

namespace faultline::sim {

class World;

// One machine. Its world owns it. Its name is also its address on the
// bootstrap network: "server:7000".
class Host {
 public:
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  World& world() const { return world_; }
  const std::string& name() const { return name_; }
  // From 0, in the order in which hosts were first named.
  int id() const { return id_; }

  // What code on this host runs on: the NIC under every layer, and a platform
  // on virtual time.
  Backend backend() { return {&verbs(), &platform()}; }
  Verbs& verbs();
  Platform& platform() const { return *platform_; }

  // Stops the host. Its tasks are never resumed or unwound, and its NICs and
  // streams fall silent. What it held is no leak. Does not return to a task of
  // this host.
  void Crash();
  // The same for only its process, as SIGKILL does: the kernel destroys its
  // objects, and closes its streams and the connection manager's connections.
  void Kill();
  // Whether it has been crashed or killed, and not restarted.
  bool crashed() const { return crashed_; }
  // Starts it again with nothing, and then the tasks that it has been given
  // meanwhile, and those of World::OnRestart. Does nothing if it is running.
  void Restart();

 private:
  friend class World;
  Host(World& world, absl::string_view name, int id);

  World& world_;
  std::string name_;
  int id_;
  bool crashed_ = false;
  int tasks_made_ = 0;
  std::unique_ptr<Platform> platform_;
  Verbs* top_ = nullptr;
  std::vector<std::unique_ptr<Verbs>> layers_;
  size_t layers_applied_ = 0;
};

// One thread uses a world, and all of its tasks run on that thread, one at a
// time. Worlds share nothing. The same options and calls give the same run.
class World {
 public:
  // Makes a table to stand in front of `below` on `host`, or returns null.
  using Layer = std::function<std::unique_ptr<Verbs>(Host& host, Verbs& below)>;

  explicit World(const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  // The world of the calling task; outside every task, the newest on this
  // thread. Null if there is none.
  static World* Current();

  // The host of that name, which is made when it is first named.
  Host& host(absl::string_view name);
  Host* FindHost(absl::string_view name) const;
  absl::Span<Host* const> hosts() const;
  // The host of the calling task; null outside every task.
  Host* current_host() const;

  // Adds a task, which starts when the world next runs. Tasks take turns at
  // verb calls and waits.
  void Run(absl::string_view host, std::function<void(Host&)> body);
  // The same for a task that need not end, such as a server's accept loop.
  void RunInBackground(absl::string_view host, std::function<void(Host&)> body);
  // Calls `start`, which must not wait, each time that `host` is restarted, to
  // give it its tasks. A search then kills that host's process, and restarts
  // it.
  void OnRestart(absl::string_view host, std::function<void()> start);
  // Calls `action`, which must not wait, at `time` after the start of the run.
  void At(absl::Duration time, std::function<void()> action);
  // Adds a check for Finish to call, in order, outside every task.
  void AtEnd(std::function<void()> check);

  // Runs until every task from Run has ended. False after a `hang`.
  bool Join();
  // Joins; then, unless that hung, calls the AtEnd checks and looks for leaks.
  // Returns the findings of the whole run. A second call does nothing more.
  const std::vector<Finding>& Finish();

  // Virtual time since the start of the run. Platform::Now is UnixEpoch plus
  // this.
  absl::Duration now() const;
  // Lets everything else run until `time`, or for `duration`.
  void RunUntil(absl::Duration time);
  void RunFor(absl::Duration duration) { RunUntil(now() + duration); }
  // Lets everything else run until `condition`, which is asked whenever
  // anything has happened. `purpose` completes "waits for ...". False after a
  // `hang`, which a task never sees.
  bool Await(const std::function<bool()>& condition, absl::string_view purpose);

  const std::vector<Finding>& findings() const;
  void Report(Finding finding);
  // Calls `observer` with each later finding as it is reported.
  void OnFinding(std::function<void(const Finding&)> observer);

  // Stacks a layer on every host, present and future, above the earlier ones.
  // A table that Host::verbs has already returned stays without it.
  void AddLayer(Layer layer);
  // Calls `observer` with every host, present and future.
  void OnHost(std::function<void(Host&)> observer);

 private:
  friend class Host;
  friend struct WorldAccess;  // See internals.h.
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_H_
