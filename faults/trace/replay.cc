#include "faults/trace/replay.h"

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "faults/plan/parse.h"
#include "faults/trace/call_player.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/profile/profile.h"
#include "verbs_sim/world.h"

namespace faultline::faults {
namespace {

using enum Verdict::Kind;

// Whether a plan made the call do something else than it was asked to.
bool WasInjected(const RecordedCall& call) {
  const std::optional<Rule> rule = RuleOf(call.fault);
  if (!rule || !rule->where.is_call()) return false;
  return rule->effect.action == Action::kIgnore ||
         (rule->effect.action != Action::kPass && !call.succeeded() &&
          call.error == rule->effect.error);
}

// What is known without asking the simulator.
std::vector<Verdict> FirstVerdicts(const Recording& recording) {
  std::vector<Verdict> verdicts(recording.calls().size());
  // A move to ERR that returned 0, after which the QP still said RTS.
  for (const RecordedObject& qp : recording.objects()) {
    for (size_t i = 1; i < qp.states.size(); ++i) {
      const RecordedCall* modify =
          recording.CallEndingAt(*qp.states[i - 1].line);
      const RecordedCall* query = recording.CallEndingAt(*qp.states[i].line);
      if (modify != nullptr && modify->verb == Verb::kModifyQp &&
          qp.states[i - 1].state == IBV_QPS_ERR && query != nullptr &&
          query->verb == Verb::kQueryQp && qp.states[i].state == IBV_QPS_RTS) {
        verdicts[modify->index].kind = kCause;
      }
    }
  }
  for (const RecordedCall& call : recording.calls()) {
    if (WasInjected(call)) verdicts[call.index].kind = kInjected;
  }
  return verdicts;
}

// One run through the trace, in a world of its own. Causes are not played: a
// call that fails, hangs or is ignored leaves its object as it was.
class ReplayPass {
 public:
  ReplayPass(const Recording& recording, Replay& replay)
      : recording_(recording),
        replay_(replay),
        world_({.check_leaks = false,
                .real_descriptors = false,
                .external_clock = true}) {}

  absl::Status SetUp() {
    const Plan& plan = replay_.device.plan;
    const absl::StatusOr<sim::Profile> profile = sim::LoadProfile(plan.device);
    if (!profile.ok()) return profile.status();
    FabricOf(world_).SetProfile(*profile);
    for (const Setting& setting : plan.settings) {
      // The hosts at the far end must speak the same link layer.
      const bool everywhere = setting.key == "link_layer";
      const absl::Status status =
          FabricOf(world_).Set(setting.key, setting.value,
                               everywhere ? "" : setting.host, setting.dev);
      if (!status.ok()) return status;
    }
    for (const RecordedProcess& process : recording_.processes()) {
      hosts_.push_back(&world_.host(PlanHostName(process.host)));
    }
    player_ = std::make_unique<CallPlayer>(recording_, replay_.device,
                                           world_.host("(peer)"));
    return absl::OkStatus();
  }

  // False if it met a new cause that changed the world, and must be run again.
  bool Run() {
    replay_.calls_played = 0;
    replay_.first_difference.reset();
    for (const TraceLine& line : recording_.trace().lines) {
      const RecordedCall* call = recording_.CallEndingAt(line);
      if (call == nullptr) {
        ApplyEvent(line);
      } else if (!Judge(*call)) {
        return false;
      }
    }
    replay_.findings = world_.findings();
    return true;
  }

 private:
  sim::Host& HostOf(const RecordedProcess& process) {
    return *hosts_[process.index];
  }

  bool Judge(const RecordedCall& call) {
    Verdict& verdict = replay_.verdicts[call.index];
    if (verdict.kind == kInjected && RuleOf(call.fault)->effect.gone) {
      Play(call);
      gone_.insert(call.subject);
    }
    if (verdict.kind == kInjected || verdict.kind == kCause) return true;
    if (call.reads_events()) return JudgeEventRead(call, verdict);
    // That is how a scan of the GID table learns that a slot is empty.
    if (call.family() == Verb::kQueryGid && call.error == ENODATA) return true;
    if (gone_.contains(call.subject)) {
      verdict = {kConsequence, "it went with an earlier destroy that failed"};
      return true;
    }
    if (call.end == nullptr) return JudgeUnfinished(call, verdict);
    const std::optional<int> error = Play(call);
    if (call.error != 0) return JudgeFailure(call, error, verdict);
    if (error.value_or(0) != 0 && !replay_.first_difference) {
      replay_.first_difference = {&call, *error, LastRefusal(call)};
    }
    return true;
  }

  bool JudgeEventRead(const RecordedCall& call, Verdict& verdict) {
    if (call.error != 0 && call.error != EAGAIN && call.error != EINTR) {
      verdict.kind = OnDeadDevice(call) ? kConsequence : kCause;
    }
    return true;
  }

  bool JudgeUnfinished(const RecordedCall& call, Verdict& verdict) {
    const bool after_destroy =
        call.subject != nullptr && !call.subject->AliveAt(*call.begin);
    if (after_destroy) Play(call);
    if (after_destroy || call.has_unacked_events()) {
      verdict.kind = kConsequence;
    } else if (!internal::IsDataPath(call.verb) &&
               !recording_.IsCutOffIn(call)) {
      verdict.kind = kCause;
    }
    return true;
  }

  bool JudgeFailure(const RecordedCall& call, std::optional<int> error,
                    Verdict& verdict) {
    if (error == call.error) {
      verdict = {kConsequence,
                 replay_.reasons.insert(LastRefusal(call)).first->c_str()};
    } else if (!error && call.error == EIO && OnDeadDevice(call)) {
      verdict = {kConsequence, "its device had died"};
    } else if (error != 0) {
      verdict = {kCause};
    } else {
      MarkLikeCauses(call);
      return false;
    }
    return true;
  }

  // Saves a pass for each repeat of a cause. EBUSY and EINVAL depend on the
  // object, so they are taken as repeats only on the same one.
  void MarkLikeCauses(const RecordedCall& cause) {
    const bool any_object = cause.error != EBUSY && cause.error != EINVAL;
    for (size_t i = cause.index; i < recording_.calls().size(); ++i) {
      const RecordedCall& call = recording_.calls()[i];
      if (call.verb != cause.verb) continue;
      const bool same_object = call.subject == cause.subject;
      if (call.error != cause.error) {
        if (same_object) return;
      } else if ((same_object || any_object) &&
                 replay_.verdicts[i].kind != kInjected) {
        replay_.verdicts[i] = {kCause};
      }
    }
  }

  std::optional<int> Play(const RecordedCall& call) {
    sim::Host& host = HostOf(*call.process);
    if (call.made != nullptr && call.verb == Verb::kOpenDevice) {
      const std::string device = replay_.device.DeviceOf(*call.made);
      if (dead_.erase({host.id(), device}) + dead_.erase({host.id(), ""}) > 0) {
        FabricOf(world_).ReviveDevice({host.id(), device}).IgnoreError();
      }
    }
    const std::optional<int> error = player_->Play(call, host);
    if (error) ++replay_.calls_played;
    return error;
  }

  // Applies what happened to the NIC between calls.
  void ApplyEvent(const TraceLine& line) {
    if (line.kind() == "call" || line.kind() == "packet") return;
    const RecordedProcess* process = recording_.ProcessOf(line);
    if (process == nullptr) return;
    sim::Host& host = HostOf(*process);
    if (line.kind() == "fault") {
      const std::optional<Rule> rule = RuleOf(&line);
      if (rule && rule->effect.action == Action::kDeviceFatal) {
        Kill(host, rule->select.dev);
      }
    } else if (line.Text("type") == "DEVICE_FATAL") {
      const RecordedObject* context = recording_.ObjectIn(line, "context");
      if (context != nullptr) Kill(host, replay_.device.DeviceOf(*context));
    } else if (const RecordedObject* qp = recording_.ObjectIn(line, "qp");
               qp != nullptr && line.Text("status") != "SUCCESS") {
      for (const StateChange& change : qp->states) {
        if (change.line == &line && change.state == IBV_QPS_ERR)
          player_->FailQp(*qp, host);
      }
    }
  }

  void Kill(sim::Host& host, const std::string& device) {
    if (!dead_.emplace(host.id(), device).second) return;
    FabricOf(world_).KillDevice({host.id(), device}).IgnoreError();
  }

  bool OnDeadDevice(const RecordedCall& call) {
    if (call.subject == nullptr) return false;
    const int host = HostOf(*call.process).id();
    return dead_.contains({host, ""}) ||
           dead_.contains({host, replay_.device.DeviceOf(*call.subject)});
  }

  std::string LastRefusal(const RecordedCall& call) {
    return FabricOf(world_).LastRefusal(HostOf(*call.process).id()).reason;
  }

  const Recording& recording_;
  Replay& replay_;
  std::unique_ptr<CallPlayer> player_;  // Its memory outlives the regions.
  sim::World world_;
  std::vector<sim::Host*> hosts_;  // By RecordedProcess::index.
  std::set<const RecordedObject*> gone_;
  // By host and name. An empty name is every device.
  std::set<std::pair<int, std::string>> dead_;
};

}  // namespace

absl::StatusOr<Replay> ReplayCalls(const Recording& recording,
                                   absl::string_view profile,
                                   size_t max_calls) {
  absl::StatusOr<ReplayDevice> replay_device =
      ChooseReplayDevice(recording, profile);
  if (!replay_device.ok()) return replay_device.status();
  Replay replay{*std::move(replay_device), FirstVerdicts(recording)};
  for (size_t played = 0; played < max_calls;
       played += replay.calls_played + 1) {
    ReplayPass pass(recording, replay);
    if (absl::Status status = pass.SetUp(); !status.ok()) return status;
    if (pass.Run()) return replay;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      recording.trace().source, " has too many separate causes to replay in ",
      max_calls, " calls; its beginning (head -n) is a trace too"));
}

std::optional<Rule> RuleOf(const TraceLine* fault) {
  if (fault == nullptr) return std::nullopt;
  absl::StatusOr<Rule> rule = ParseRule(fault->Text("rule"));
  if (!rule.ok()) return std::nullopt;
  return *std::move(rule);
}

}  // namespace faultline::faults
