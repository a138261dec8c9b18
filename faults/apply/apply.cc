#include "faults/apply/apply.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "faults/apply/cm_faults.h"
#include "faults/apply/fault_points.h"
#include "faults/apply/timed_actions.h"
#include "faults/inject/injecting_verbs.h"
#include "faults/plan/format.h"
#include "transport/verbs/verb_status.h"
#include "verbs_sim/cm/rdma_cm.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/profile/profile.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/core.h"

namespace faultline::faults {
namespace {

std::string HostAt(sim::World* world, const ibv_ah_attr& address) {
  const sim::HostId peer = FabricOf(*world).HostAt(address);
  return peer == sim::kNoHost ? "" : world->hosts()[peer]->name();
}

class Installation final : public AppliedPlan, private InjectorObserver {
 public:
  Installation(const sim::WorldOptions& world_options,
               InjectorObserver* observer)
      : observer_(observer),
        world_(std::make_unique<sim::World>(world_options)) {}

  // What the world's tasks and closures own may call verbs as they go.
  ~Installation() override {
    if (injector_ != nullptr) injector_->Stop();
    world_.reset();
  }

  absl::Status Install(Plan plan, const ApplyOptions& options) {
    // Not through world_, which is null while the world is destroyed.
    sim::Core& core = CoreOf(*world_);
    absl::StatusOr<std::unique_ptr<Injector>> injector = Injector::Create(
        std::move(plan),
        {.target = options.target,
         .seed = core.options().seed,
         .clock = [&core] { return absl::Nanoseconds(core.now()); },
         .log_sites = options.log_sites,
         .stack_of_caller = [&core] { return core.CaptureStack(); },
         .total_sites = options.total_sites,
         .trace = core.options().trace,
         .observer = this});
    if (!injector.ok()) return injector.status();
    injector_ = *std::move(injector);
    if (absl::Status status = SetUpDevices(); !status.ok()) return status;
    points_ = std::make_unique<PlanFaultPoints>(*injector_);
    timed_ = std::make_unique<TimedActions>(*world_, *injector_,
                                            options.finds_process);
    if (injector_->plan().rules.empty() && !options.log_sites &&
        !options.total_sites) {
      return absl::OkStatus();
    }
    Connect();
    ListWaitingRules();
    Reach("", absl::ZeroDuration(), /*may_act=*/true);
    return absl::OkStatus();
  }

  sim::World& world() override { return *world_; }
  Injector& injector() override { return *injector_; }

  FaultLog log() override {
    FaultLog log = injector_->log();
    log.hosts.emplace();
    for (const sim::Host* host : world_->hosts()) {
      log.hosts->push_back(host->name());
    }
    if (!log.sites.empty()) {
      const auto& stacks = CoreOf(*world_).stacks().all();
      log.stacks.assign(stacks.begin(), stacks.end());
    }
    std::map<std::pair<std::string, std::string>, Circumstances> known;
    const auto complete = [&](Site& site) {
      const auto [entry, is_new] =
          known.try_emplace({site.rule.select.host, site.dev});
      if (is_new) entry->second = CircumstancesOfHost(site);
      site.circumstances |= entry->second;
    };
    for (Site& site : log.sites) complete(site);
    for (SiteTotal& total : log.site_totals) complete(total.site);
    return log;
  }

  bool RestartIsDue() const override { return restarts_due_ > 0; }

  void StopFaults() override {
    injector_->Stop();
    for (size_t i = 0; i < rules().size(); ++i) {
      if (rules()[i].effect.action == Action::kHold) Release(i);
    }
    timed_->UndoAll();
  }

  bool Point(sim::Host& host, absl::string_view name) override {
    return injector_->Wants(FaultStage::kPoint) &&
           injector_->Point(points_->PartyOf(host.name()), host.platform(),
                            name);
  }

  sim::BootstrapFaults* bootstrap_faults() override {
    return injector_->Wants(FaultStage::kBootstrap) ? points_.get() : nullptr;
  }

  Party AddProcess(absl::string_view fabric_name,
                   const PartyName& name) override {
    return points_->AddProcess(fabric_name, name);
  }

 private:
  const std::vector<Rule>& rules() const { return injector_->plan().rules; }

  Circumstances CircumstancesOfHost(const Site& site) {
    const sim::Host* const host = world_->FindHost(site.rule.select.host);
    Circumstances found = 0;
    if (host == nullptr) return found;
    if (HasRestartTasks(*host)) found |= kKillable | kRestartable;
    if (site.dev.empty()) return found;
    for (const sim::PortInfo& port : FabricOf(*world_).Ports(host->id())) {
      if (port.device != site.dev) {
        found |= kOneOfSeveralDevices;
      } else if (port.port > 1) {
        found |= kOneOfSeveralPorts;
      }
    }
    return found;
  }

  absl::Status SetUpDevices() {
    const Plan& plan = injector_->plan();
    sim::Fabric& fabric = FabricOf(*world_);
    if (absl::Status status = CheckDeviceNames(plan); !status.ok()) {
      return status;
    }
    if (!plan.device.empty()) {
      const absl::StatusOr<sim::Profile> profile =
          sim::LoadProfile(plan.device);
      if (!profile.ok()) return profile.status();
      fabric.SetProfile(*profile);
    }
    for (const Setting& setting : plan.settings) {
      const absl::Status status =
          fabric.Set(setting.key, setting.value, setting.host, setting.dev);
      if (!status.ok()) return Annotate(status, FormatSetting(setting));
    }
    if (CoreOf(*world_).tracing()) TraceSetUp();
    return absl::OkStatus();
  }

  void TraceSetUp() {
    const Plan& plan = injector_->plan();
    const sim::WorldOptions& options = CoreOf(*world_).options();
    std::vector<TraceField> run = {
        {"seed", static_cast<int64_t>(options.seed)}};
    if (!plan.device.empty()) {
      run.push_back({"device", absl::string_view(plan.device)});
    }
    options.trace->Write({.host = {}, .kind = "run", .fields = run});
    for (const Setting& setting : plan.settings) {
      const std::string line = FormatSetting(setting);
      const std::array<TraceField, 1> fields = {
          {{"line", absl::string_view(line)}}};
      options.trace->Write({.host = {}, .kind = "setting", .fields = fields});
    }
  }

  void Connect() {
    FabricOf(*world_).SetFaultPoints(points_.get());
    CmOf(*world_).SetFaultPoints(
        [this, &world = *world_](const sim::CmProcess& process) {
          const sim::Host& host = *world.hosts()[process.host];
          return NewCmFaults(*injector_,
                             points_->PartyOf(host.name(), process.name),
                             host.platform(), std::bind_front(HostAt, &world));
        });
    if (injector_->Wants(FaultStage::kBootstrap)) {
      SetBootstrapFaults(*world_, points_.get());
    }
    if (injector_->Wants(FaultStage::kFinding)) {
      world_->OnFinding(
          [this](const sim::Finding& finding) { points_->OnFinding(finding); });
    }
    world_->OnHost([this](sim::Host& host) { timed_->OnNewHost(host); });
    if (injector_->Wants(FaultStage::kCall) ||
        injector_->Wants(FaultStage::kPoll)) {
      world_->AddLayer([this](sim::Host& host, Verbs& below) {
        return MakeLayer(host, below);
      });
    }
  }

  std::unique_ptr<Verbs> MakeLayer(sim::Host& host, Verbs& below) {
    std::unique_ptr<InjectingVerbs> layer = InjectingVerbs::Create(
        *injector_, {&below, &host.platform()},
        {.party = {.host = host.name()},
         .peer_of = std::bind_front(HostAt, &host.world()),
         .on_refused_destroy = [&world = host.world()](const void* handle) {
           FabricOf(world).NoteRefusedDestroy(handle);
         }});
    points_->AddLayer(host.name(), *layer);
    return layer;
  }

  void OnFiring(const Firing& firing) override {
    const Rule& rule = rules()[firing.rule];
    if (rule.effect.action != Action::kPass) {
      sim::Core& core = CoreOf(*world_);
      core.NoteFault(DescribeFiring(injector_->plan(), firing),
                     rule.where.is_call() || rule.where == Noun::kPoint
                         ? FormatWhere(rule.where)
                         : "");
      core.scheduler().Suspect(core.FindHost(firing.host));
    }
    if (observer_ != nullptr) observer_->OnFiring(firing);
    if (rule.name.empty() || !reached_.insert(firing.rule).second) return;
    // The other stages are inside the NIC, which must not be entered again.
    const FaultStage stage = StageOf(rule, injector_->target());
    Reach(rule.name, firing.time,
          IsClientStage(stage) || stage == FaultStage::kPoint);
  }

  void ListWaitingRules() {
    for (size_t i = 0; i < rules().size(); ++i) {
      const Rule& rule = rules()[i];
      if (rule.where.noun == Noun::kAt) {
        waiting_for_[rule.at.name].insert(i);
        if (rule.select.until) waiting_for_[rule.select.until->name].insert(i);
      } else if (rule.effect.action == Action::kHold) {
        waiting_for_[rule.effect.until.name].insert(i);
      }
    }
  }

  // Starts what waits for the moment `name`. With `may_act`, what is due at
  // once happens before this returns, and so just before the call that marked
  // it.
  void Reach(const std::string& name, absl::Duration time, bool may_act) {
    std::optional<size_t> last;  // It does not return, so all else comes first.
    for (const size_t i : waiting_for_[name]) {
      const Rule& rule = rules()[i];
      const bool timed = rule.where.noun == Noun::kAt;
      if (const auto& end = rule.select.until;
          timed && end && end->name == name) {
        world_->At(time + end->offset, [this, i] { Undo(i); });
      }
      const Moment& moment = timed ? rule.at : rule.effect.until;
      if (moment.name != name) continue;
      restarts_due_ += rule.effect.action == Action::kRestart;
      if (!may_act || moment.offset != absl::ZeroDuration()) {
        world_->At(time + moment.offset, [this, i] { Act(i); });
      } else if (timed_->CrashesCaller(rule)) {
        last = i;
      } else {
        Act(i);
      }
    }
    if (last) Act(*last);
  }

  void Act(size_t rule) {
    restarts_due_ -= rules()[rule].effect.action == Action::kRestart;
    if (rules()[rule].where.noun == Noun::kAt) {
      timed_->Fire(rule);
    } else {
      Release(rule);
    }
  }

  void Undo(size_t rule) {
    for (const sim::Host* host : timed_->Undo(rule)) {
      if (observer_ != nullptr) observer_->OnUndo(rule, host->name());
    }
  }

  void Release(size_t rule) {
    FabricOf(*world_).ReleaseCompletions(PlanFaultPoints::HoldToken(rule));
  }

  InjectorObserver* observer_;
  std::unique_ptr<Injector> injector_;
  std::unique_ptr<PlanFaultPoints> points_;
  std::unique_ptr<TimedActions> timed_;
  std::set<size_t> reached_;  // The named rules that have fired.
  std::map<std::string, std::set<size_t>> waiting_for_;  // Rules, by moment.
  int restarts_due_ = 0;
  std::unique_ptr<sim::World> world_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AppliedPlan>> AppliedPlan::Create(
    Plan plan, sim::WorldOptions world_options, ApplyOptions options) {
  if (options.target == Target::kHardware) {
    return absl::InvalidArgumentError(
        "a world is not hardware; use FaultInjector there");
  }
  world_options.seed = plan.seed.value_or(world_options.seed);
  auto applied =
      std::make_unique<Installation>(world_options, options.observer);
  if (absl::Status status = applied->Install(std::move(plan), options);
      !status.ok()) {
    return status;
  }
  return applied;
}

}  // namespace faultline::faults
