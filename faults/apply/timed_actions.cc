#include "faults/apply/timed_actions.h"

#include <algorithm>
#include <utility>

#include "faults/plan/actions.h"
#include "verbs_sim/cm/rdma_cm.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::faults {
namespace {

bool ActsOn(const Rule& rule, const sim::Host& host) {
  if (!rule.select.host.empty()) return rule.select.host == host.name();
  return rule.effect.peer != host.name();
}

}  // namespace

void TimedActions::Fire(size_t rule) {
  elapsed_.push_back(rule);
  // The caller's own host is last, since a crash of it does not return.
  sim::Host* const own = world_.current_host();
  for (size_t i = 0; i < world_.hosts().size(); ++i) {
    if (world_.hosts()[i] != own) FireOn(rule, *world_.hosts()[i]);
  }
  if (own != nullptr) FireOn(rule, *own);
}

bool TimedActions::CrashesCaller(const Rule& rule) const {
  const sim::Host* own = world_.current_host();
  const Action action = rule.effect.action;
  return (action == Action::kCrash || action == Action::kKill) &&
         own != nullptr && ActsOn(rule, *own);
}

void TimedActions::OnNewHost(sim::Host& host) {
  for (size_t i = 0; i < elapsed_.size(); ++i) {
    const size_t rule = elapsed_[i];
    if (injector_.plan().rules[rule].effect.peer != host.name()) {
      FireOn(rule, host);
      continue;
    }
    for (sim::Host* sender : world_.hosts()) FireOn(rule, *sender);
  }
}

void TimedActions::FireOn(size_t index, sim::Host& host) {
  const Rule& rule = injector_.plan().rules[index];
  if (injector_.stopped() || ended_.contains(index) || !ActsOn(rule, host))
    return;
  // One that names no port, device or peer of this world has not fired.
  if (!Perform(rule, rule.effect.action, host).ok()) return;
  done_.push_back({index, &host});
  hosts_of_[index].push_back(&host);
  injector_.FireTimed(index, host.name());
  if (rule.effect.action == Action::kCrash) host.Crash();
  if (rule.effect.action == Action::kKill && !finds_process_) host.Kill();
  if (rule.effect.action == Action::kRestart) host.Restart();
}

static_assert(HandlesAll(FaultStage::kTime,
                         {Action::kPortDown, Action::kPortUp,
                          Action::kGidChange, Action::kDeviceFatal,
                          Action::kDeviceBack, Action::kPartition,
                          Action::kHeal, Action::kCrash, Action::kKill,
                          Action::kRestart, Action::kRaise}));
absl::Status TimedActions::Perform(const Rule& rule, Action action,
                                   sim::Host& host) {
  sim::Fabric& fabric = FabricOf(world_);
  const sim::PortScope scope = {.host = host.id(),
                                .device = rule.select.dev,
                                .port = std::max(rule.select.port, 0)};
  switch (action) {
    case Action::kPortDown:
      return fabric.PortDown(scope);
    case Action::kPortUp:
      return fabric.PortUp(scope);
    case Action::kGidChange:
      return fabric.MoveGid(scope, rule.effect.index);
    case Action::kDeviceFatal:
      return fabric.KillDevice(scope);
    case Action::kDeviceBack:
      return fabric.ReviveDevice(scope);
    case Action::kPartition:
    case Action::kHeal: {
      const sim::Host* peer = world_.FindHost(rule.effect.peer);
      if (peer == nullptr) return absl::NotFoundError("no such host yet");
      return fabric.SetCut(scope, {peer->id(), rule.effect.peer_dev},
                           action == Action::kPartition);
    }
    case Action::kRaise:
      return fabric.Raise(static_cast<ibv_event_type>(rule.effect.type), scope,
                          std::max({rule.select.qp, rule.select.cq, 0}));
    // These three come after their firing is logged; see FireOn.
    case Action::kKill:
    case Action::kRestart:
      if (finds_process_ ? !finds_process_(rule, host)
                         : host.crashed() != (action == Action::kRestart)) {
        return absl::NotFoundError("no such process");
      }
      break;
    default:
      break;
  }
  return absl::OkStatus();
}

std::vector<const sim::Host*> TimedActions::Undo(size_t index) {
  ended_.insert(index);
  const Rule& rule = injector_.plan().rules[index];
  const Action undo = InfoOf(rule.effect.action).undo.value_or(Action::kPass);
  std::vector<const sim::Host*> hosts;
  for (sim::Host* host : hosts_of_[index]) {
    if (Perform(rule, undo, *host).ok()) hosts.push_back(host);
  }
  return hosts;
}

void TimedActions::UndoAll() {
  const std::vector<Done> done = std::exchange(done_, {});
  hosts_of_.clear();
  // Devices first: the ports of a dead one cannot come up.
  for (const ActionScope scope : {ActionScope::kDevice, ActionScope::kPort}) {
    for (const auto& [index, host] : done) {
      const Rule& rule = injector_.plan().rules[index];
      const ActionInfo& info = InfoOf(rule.effect.action);
      if (!info.undo || info.undo == Action::kRestart || info.scope != scope) {
        continue;
      }
      // The plan may have undone it already.
      Perform(rule, *info.undo, *host).IgnoreError();
    }
  }
}

}  // namespace faultline::faults
