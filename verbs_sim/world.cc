#include "verbs_sim/world.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "verbs_sim/cm/rdma_cm.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/os/bootstrap_network.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/os/simulated_platform.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

thread_local World* newest_world = nullptr;

}  // namespace

struct World::State {
  explicit State(const WorldOptions& options)
      : core(options),
        descriptors(core),
        fabric(core, descriptors),
        cm(core, fabric, descriptors),
        network(core, descriptors) {}

  void Spawn(Host& host, TaskRole role, std::function<void(Host&)> body) {
    if (host.crashed()) {
      postponed[host.id()].emplace_back(role, std::move(body));
      return;
    }
    const int number = ++host.tasks_made_;
    core.scheduler().Spawn(host.id(), absl::StrCat("task", number), role,
                           [&host, body = std::move(body)] { body(host); });
  }

  void ResetProcess(HostId host) {
    cm.ResetLinkedProcess(host);
    fabric.ResetProcess(host);
    network.CloseAll(host);
  }

  Core core;
  Descriptors descriptors;
  Fabric fabric;
  RdmaCm cm;
  BootstrapNetwork network;
  std::vector<std::unique_ptr<Host>> owned_hosts;
  std::vector<Host*> hosts;
  std::vector<Layer> layers;
  std::vector<std::function<void(Host&)>> host_observers;
  std::vector<std::function<void()>> checks;
  std::multimap<HostId, std::function<void()>> starts;  // From OnRestart.
  // The tasks that wait for their host to be restarted.
  std::map<HostId, std::vector<std::pair<TaskRole, std::function<void(Host&)>>>>
      postponed;
  bool has_restarted = false;
  bool finished = false;
  World* older = nullptr;  // On this thread.
};

Host::Host(World& world, absl::string_view name, int id)
    : world_(world), name_(name), id_(id) {}

Verbs& Host::verbs() {
  World::State& state = *world_.state_;
  if (top_ == nullptr) top_ = &state.fabric.verbs(id_);
  while (layers_applied_ < state.layers.size()) {
    if (auto layer = state.layers[layers_applied_++](*this, *top_)) {
      top_ = layers_.emplace_back(std::move(layer)).get();
    }
  }
  return *top_;
}

void Host::Crash() {
  if (std::exchange(crashed_, true)) return;
  World::State& state = *world_.state_;
  state.fabric.Crash(id_);
  state.cm.Crash(id_);
  state.network.Crash(id_);
  state.core.scheduler().Abandon(id_);
}

void Host::Kill() {
  if (std::exchange(crashed_, true)) return;
  world_.state_->ResetProcess(id_);
  world_.state_->core.scheduler().Abandon(id_);
}

void Host::Restart() {
  if (!std::exchange(crashed_, false)) return;
  World::State& state = *world_.state_;
  state.has_restarted = true;
  state.ResetProcess(id_);
  state.fabric.Boot(id_);
  state.network.Boot(id_);
  state.core.scheduler().Revive(id_);
  if (auto waiting = state.postponed.extract(id_)) {
    for (auto& [role, body] : waiting.mapped()) {
      state.Spawn(*this, role, std::move(body));
    }
  }
  for (auto [start, end] = state.starts.equal_range(id_); start != end;
       ++start) {
    start->second();
  }
}

World::World(const WorldOptions& options)
    : state_(std::make_unique<State>(options)) {
  state_->older = std::exchange(newest_world, this);
}

World::~World() {
  // Closures may own verbs objects, and a layer may use those below it.
  state_->core.scheduler().Shutdown();
  state_->checks.clear();
  state_->starts.clear();
  state_->postponed.clear();
  for (Host* host : state_->hosts) {
    while (!host->layers_.empty()) host->layers_.pop_back();
  }
  World** link = &newest_world;
  while (*link != nullptr && *link != this) link = &(*link)->state_->older;
  if (*link == this) *link = state_->older;
}

World* World::Current() {
  for (World* world = newest_world; world != nullptr;
       world = world->state_->older) {
    if (world->state_->core.scheduler().in_task()) return world;
  }
  return newest_world;
}

Host& World::host(absl::string_view name) {
  if (Host* const known = FindHost(name)) return *known;
  State& state = *state_;
  const HostId id = state.core.AddHost(name);
  state.fabric.AddHost(id);
  Host& host = *state.owned_hosts.emplace_back(new Host(*this, name, id));
  host.platform_ = NewSimulatedPlatform(state.core, state.descriptors,
                                        state.fabric, state.network, id);
  state.hosts.push_back(&host);
  for (const auto& observer : state.host_observers) observer(host);
  return host;
}

Host* World::FindHost(absl::string_view name) const {
  const HostId id = state_->core.FindHost(name);
  return id == kNoHost ? nullptr : state_->hosts[id];
}

absl::Span<Host* const> World::hosts() const { return state_->hosts; }

Host* World::current_host() const {
  const HostId id = state_->core.scheduler().current_host();
  return id == kNoHost ? nullptr : state_->hosts[id];
}

void World::Run(absl::string_view host, std::function<void(Host&)> body) {
  state_->Spawn(this->host(host), TaskRole::kForeground, std::move(body));
}

void World::RunInBackground(absl::string_view host,
                            std::function<void(Host&)> body) {
  state_->Spawn(this->host(host), TaskRole::kBackground, std::move(body));
}

void World::OnRestart(absl::string_view host, std::function<void()> start) {
  state_->starts.emplace(this->host(host).id(), std::move(start));
}

void World::At(absl::Duration time, std::function<void()> action) {
  state_->core.scheduler().At(absl::ToInt64Nanoseconds(time),
                              std::move(action));
}

void World::AtEnd(std::function<void()> check) {
  state_->checks.push_back(std::move(check));
}

bool World::Join() { return state_->core.scheduler().Join(); }

const std::vector<Finding>& World::Finish() {
  State& state = *state_;
  if (std::exchange(state.finished, true) || !Join()) return findings();
  state.core.scheduler().Settle();
  // A check may add checks and tasks.
  for (size_t i = 0; i < state.checks.size(); ++i) {
    std::exchange(state.checks[i], nullptr)();
  }
  if (!Join()) return findings();
  state.core.scheduler().Settle();
  if (state.core.options().check_leaks) {
    state.cm.ReportLeaks();  // An id is usually why its QP is left.
    state.fabric.ReportLeaks();
  }
  return findings();
}

absl::Duration World::now() const {
  return absl::Nanoseconds(state_->core.now());
}

void World::RunUntil(absl::Duration time) {
  state_->core.scheduler().RunUntil(absl::ToInt64Nanoseconds(time));
}

bool World::Await(const std::function<bool()>& condition,
                  absl::string_view purpose) {
  return state_->core.scheduler().Await(condition, kNever, WaitKind::kNamed,
                                        purpose) == WaitResult::kWoken;
}

const std::vector<Finding>& World::findings() const {
  return state_->core.findings();
}

void World::Report(Finding finding) { state_->core.Report(std::move(finding)); }

void World::OnFinding(std::function<void(const Finding&)> observer) {
  state_->core.OnFinding(std::move(observer));
}

void World::AddLayer(Layer layer) {
  state_->layers.push_back(std::move(layer));
}

void World::OnHost(std::function<void(Host&)> observer) {
  for (size_t i = 0; i < state_->hosts.size(); ++i) observer(*state_->hosts[i]);
  state_->host_observers.push_back(std::move(observer));
}

struct WorldAccess {
  static World::State& StateOf(World& world) { return *world.state_; }
};

Core& CoreOf(World& world) { return WorldAccess::StateOf(world).core; }

Descriptors& DescriptorsOf(World& world) {
  return WorldAccess::StateOf(world).descriptors;
}

Fabric& FabricOf(World& world) { return WorldAccess::StateOf(world).fabric; }

RdmaCm& CmOf(World& world) { return WorldAccess::StateOf(world).cm; }

bool HasRestartTasks(const Host& host) {
  return WorldAccess::StateOf(host.world()).starts.contains(host.id());
}

bool HasPostponedTasks(const Host& host) {
  return WorldAccess::StateOf(host.world()).postponed.contains(host.id());
}

bool HasStoppedAHost(World& world) {
  return WorldAccess::StateOf(world).has_restarted ||
         std::ranges::any_of(world.hosts(), &Host::crashed);
}

void SetBootstrapFaults(World& world, BootstrapFaults* faults) {
  WorldAccess::StateOf(world).network.SetFaults(faults);
}

}  // namespace faultline::sim
