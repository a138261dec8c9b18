#include "faults/trace/diagnosis.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/trace/traffic.h"
#include "faults/trace/wording.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::faults {
namespace {

using enum Verdict::Kind;

std::string Because(std::string outcome, absl::string_view reason) {
  if (!reason.empty()) absl::StrAppend(&outcome, " because ", reason);
  return outcome;
}

bool IsUnsupported(int error) {
  return error == EOPNOTSUPP || error == ENOSYS || error == EPROTONOSUPPORT;
}

// Whether the program only asked what the device has, or can do: it did not
// give up, and if it was refused an object it soon got one by asking for less.
bool IsProbe(const Recording& recording, const RecordedCall& call) {
  constexpr size_t kCallsAhead = 200;
  const bool only_asks = IsUnsupported(call.error) ||
                         call.verb == Verb::kForkInit ||
                         absl::StartsWith(InfoOf(call.verb).name, "query_");
  const bool creates =
      internal::TraitsOf(call.family()).role == internal::VerbRole::kCreate;
  if (call.error == 0 || !(only_asks || (creates && call.error == EINVAL)))
    return false;
  const size_t end =
      std::min(recording.calls().size(), call.index + kCallsAhead);
  for (size_t i = call.index + 1; i < end; ++i) {
    const RecordedCall& later = recording.calls()[i];
    if (later.process != call.process || !later.succeeded()) continue;
    const bool goes_on = later.made != nullptr ||
                         later.family() == Verb::kPostSend ||
                         later.family() == call.family();
    if (only_asks ? goes_on : later.family() == call.family()) return true;
  }
  return false;
}

// Whether it used a dead object, or destroyed one that it was not done with.
bool BreaksALifetime(const RecordedCall& call) {
  if (call.subject == nullptr) return false;
  if (!call.subject->AliveAt(*call.begin) || call.has_unacked_events())
    return true;
  return call.error == EBUSY && internal::IsDestroy(call.verb) &&
         std::ranges::any_of(call.subject->children,
                             [&](const RecordedObject* child) {
                               return child->AliveAt(*call.begin) &&
                                      (child->destroys.empty() ||
                                       child->destroys[0]->begin > call.begin);
                             });
}

class StepFinder {
 public:
  StepFinder(const Recording& recording, Diagnosis& diagnosis)
      : recording_(recording), diagnosis_(diagnosis), traffic_(recording) {
    assert(diagnosis.replay.verdicts.size() == recording.calls().size());
    for (const RecordedCall& call : recording.calls()) {
      if (diagnosis.replay.verdicts[call.index].kind == kInjected) {
        told_by_call_.insert(call.fault);
      }
    }
  }

  void Add(const TraceLine& line) {
    if (const RecordedCall* call = recording_.CallEndingAt(line)) {
      AddCall(*call);
    } else if (line.kind() == "completion") {
      AddCompletion(line);
    } else if (line.kind() == "event") {
      AddEvent(line);
    } else if (line.kind() == "fault") {
      AddFault(line);
    } else if (line.kind() == "finding") {
      Keep({.line = &line,
            .object = recording_.ObjectIn(line, "object"),
            .blame = Step::Blame::kProgram,
            .text = absl::StrCat("finding: ", line.Text("finding"),
                                 line.Text("at").empty() ? "" : " at ",
                                 line.Text("at"), ": ", line.Text("message"))});
    } else if (line.kind() == "cm_call" && line.Has("errno") &&
               line.Text("errno") != "EAGAIN") {
      const bool is_probe = line.Text("function") == "rdma_set_option";
      Keep({.line = &line,
            .blame = is_probe ? Step::Blame::kHarmless : Step::Blame::kNone,
            .text = absl::StrCat(line.Text("function"), " got ",
                                 line.Text("errno"))});
    } else if (line.kind() == "cm_event") {
      AddCmEvent(line);
    } else if (line.kind() == "qp_state" && line.Has("reason")) {
      AddStateChange(line);
    }
    traffic_.Add(line);
  }

 private:
  // Adds `step`, or counts it as a repeat of an earlier one that is `alike`:
  // by default, one with the same text.
  void Keep(Step step, std::optional<absl::string_view> alike = std::nullopt) {
    step.process = recording_.ProcessOf(*step.line);
    // The simulator's own trace names every cause in a "fault" line.
    if (recording_.simulation() != nullptr && step.kind == kCause) {
      step.kind = kConsequence;
    }
    const std::string key =
        absl::StrCat(step.line->host(), "\n", step.line->Number("process"),
                     "\n", step.object == nullptr ? "" : step.object->name,
                     "\n", static_cast<int>(step.kind),
                     static_cast<int>(step.blame), alike.value_or(step.text));
    const auto [it, is_new] = known_.emplace(key, diagnosis_.steps.size());
    if (is_new) return diagnosis_.steps.push_back(std::move(step));
    Step& first = diagnosis_.steps[it->second];
    ++first.times;
    first.calls.insert(first.calls.end(), step.calls.begin(), step.calls.end());
  }

  void AddCall(const RecordedCall& call) {
    Verdict verdict = diagnosis_.replay.verdicts[call.index];
    std::string text;
    if (verdict.kind == kFine) {
      text = Anomaly(call, verdict);
      if (text.empty()) return;
    } else if (verdict.kind == kInjected) {
      text = absl::StrCat(OutcomeText(call), ", injected by `",
                          call.fault->Text("rule"), "`");
    } else if (call.succeeded() && verdict.kind == kCause) {
      text = absl::StrCat(OutcomeText(call), ", yet the QP stayed in RTS");
    } else {
      text = Because(OutcomeText(call), Reason(call, verdict));
    }
    Keep({.kind = verdict.kind,
          .line = &call.last_line(),
          .object = call.subject,
          .calls = {&call},
          .blame = BlameFor(call, verdict),
          .text = std::move(text)},
         absl::StrCat(CallText(call), call.end == nullptr ? -1 : call.error));
  }

  Step::Blame BlameFor(const RecordedCall& call, const Verdict& verdict) {
    if (verdict.kind == kInjected) return Step::Blame::kNone;
    if (BreaksALifetime(call) || !traffic_.ExplainPost(call).empty())
      return Step::Blame::kProgram;
    return IsProbe(recording_, call) ? Step::Blame::kHarmless
                                     : Step::Blame::kNone;
  }

  // What is wrong with a call that the replay had nothing to say about.
  std::string Anomaly(const RecordedCall& call, Verdict& verdict) const {
    if (call.reads_events() || recording_.IsCutOffIn(call)) return "";
    verdict.kind = kConsequence;
    if (call.end == nullptr) return OutcomeText(call);
    if (call.subject != nullptr && !call.subject->AliveAt(*call.begin)) {
      return absl::StrCat(OutcomeText(call), ", although ",
                          ExplainByLifetimes(call));
    }
    const int64_t took_ns = call.end->time_ns - call.begin->time_ns;
    // Finding and opening devices loads libraries, which may well be slow.
    if (took_ns < kSlowCallNs || call.fault != nullptr ||
        call.subject == nullptr) {
      return "";
    }
    if (!call.has_unacked_events()) verdict.kind = kCause;
    return Because(
        absl::StrCat(OutcomeText(call), ", but only after ", TimeText(took_ns)),
        ExplainByLifetimes(call));
  }

  std::string Reason(const RecordedCall& call, Verdict& verdict) {
    if (std::string full = traffic_.ExplainPost(call); !full.empty()) {
      verdict.kind = kConsequence;
      return full;
    }
    if (verdict.kind == kConsequence || call.refusal != nullptr) {
      if (std::string lives = ExplainByLifetimes(call); !lives.empty())
        return lives;
    }
    if (call.refusal == nullptr) return verdict.reason;
    return std::string(call.refusal->Text("reason"));
  }

  void AddCompletion(const TraceLine& line) {
    const int status =
        line.Named("status", kWcStatusNames).value_or(IBV_WC_SUCCESS);
    if (status == IBV_WC_SUCCESS) return;
    Step step{.line = &line, .object = recording_.ObjectIn(line, "qp")};
    const std::string qp = step.object != nullptr
                               ? step.object->name
                               : absl::StrCat("QP number ", line.Number("qpn"));
    if (status == IBV_WC_WR_FLUSH_ERR) {
      step.text = absl::StrCat("a request of ", qp, " was flushed");
      if (step.object != nullptr && traffic_.of(*step.object).was_stopped) {
        step.blame = Step::Blame::kHarmless;
        step.text += ", as the program had moved it to ERR";
      }
      return Keep(std::move(step));
    }
    std::string reason;
    if (step.object != nullptr) {
      reason = statuses_injected_.erase({step.object, status}) != 0
                   ? "that was injected"
                   : traffic_.ExplainCompletion(*step.object, line);
      step.is_receive = traffic_.IsReceive(*step.object, status);
      const TrafficHistory::Qp& queues = traffic_.of(*step.object);
      step.completions_before =
          (step.is_receive ? queues.recv : queues.send).completed;
    }
    if (reason.empty() && !completions_injected_) step.kind = kCause;
    std::string text = absl::StrCat("a request of ", qp, " failed with ",
                                    kWcStatusNames.Name(status));
    if (const int64_t vendor = line.Number("vendor_err"); vendor != 0) {
      absl::StrAppendFormat(&text, " (vendor error %#x)", vendor);
    }
    step.text = Because(text, reason);
    Keep(std::move(step), text);
  }

  void AddEvent(const TraceLine& line) {
    const absl::string_view type = line.Text("type");
    if (type.empty() || type == "COMM_EST" || type == "SQ_DRAINED" ||
        type == "SRQ_LIMIT_REACHED" || type == "QP_LAST_WQE_REACHED") {
      return;
    }
    Step step{.line = &line, .text = absl::StrCat("event ", type)};
    for (const absl::string_view key : {"qp", "cq", "srq", "context"}) {
      if (step.object == nullptr) step.object = recording_.ObjectIn(line, key);
    }
    if (line.Has("port")) {
      absl::StrAppend(&step.text, " on port ", line.Number("port"));
    } else if (step.object != nullptr) {
      absl::StrAppend(&step.text, " on ", step.object->name);
    }
    const bool of_device = step.object == nullptr ||
                           step.object->is(internal::HandleKind::kContext);
    if (of_device) step.kind = kCause;
    // The order of a port's ups and downs matters, so they are never merged.
    Keep(std::move(step), absl::StrCat(type, of_device ? line.number : 0));
  }

  void AddCmEvent(const TraceLine& line) {
    const absl::string_view type = line.Text("type");
    if (!absl::EndsWith(type, "_ERROR") && type != "REJECTED" &&
        type != "UNREACHABLE" && type != "DEVICE_REMOVAL")
      return;
    std::string text = absl::StrCat("RDMA_CM_EVENT_", type);
    const int64_t status = line.Number("status");
    if (status != 0) absl::StrAppend(&text, " with status ", status);
    if (type == "REJECTED" && status == 8) text += ": nobody listens there";
    Keep({.line = &line, .text = std::move(text)});
  }

  // An `at` rule with no host= also hits hosts that call no verb.
  bool HitsAnUnusedNic(const Rule& rule, const TraceLine& line) const {
    const Action action = rule.effect.action;
    return rule.where == Noun::kAt && rule.select.host.empty() &&
           action != Action::kCrash && action != Action::kPartition &&
           !recording_.processes().empty() &&
           recording_.ProcessOf(line) == nullptr;
  }

  void AddFault(const TraceLine& line) {
    const std::optional<Rule> rule = RuleOf(&line);
    if (rule && rule->effect.action == Action::kPass) return;
    if (rule && rule->effect.action == Action::kStatus) {
      completions_injected_ = true;
      statuses_injected_.emplace(recording_.ObjectIn(line, "object"),
                                 rule->effect.status);
    }
    if (told_by_call_.contains(&line)) return;
    Step step{.kind = kInjected,
              .line = &line,
              .object = recording_.ObjectIn(line, "object"),
              .text = absl::StrCat("injected `", line.Text("rule"), "`")};
    if (step.object != nullptr) {
      absl::StrAppend(&step.text, " on ", step.object->name);
    }
    if (rule && HitsAnUnusedNic(*rule, line))
      step.blame = Step::Blame::kHarmless;
    Keep(std::move(step), line.Text("rule"));
  }

  void AddStateChange(const TraceLine& line) {
    const absl::string_view qp = line.Text("qp");
    const std::string change =
        absl::StrCat(qp.substr(qp.rfind('/') + 1), " went from ",
                     line.Text("from"), " to ", line.Text("to"));
    Keep({.line = &line,
          .object = recording_.ObjectIn(line, "qp"),
          .text = Because(change, line.Text("reason"))});
  }

  const Recording& recording_;
  Diagnosis& diagnosis_;
  TrafficHistory traffic_;
  std::set<const TraceLine*> told_by_call_;
  std::map<std::string, size_t> known_;
  std::set<std::pair<const RecordedObject*, int>>
      statuses_injected_;  // Not yet polled.
  bool completions_injected_ = false;
};

}  // namespace

const Step* Diagnosis::first_cause() const {
  const Step* first = nullptr;
  for (const Step& step : steps) {
    if (step.blame == Step::Blame::kHarmless) continue;
    if (step.is_cause()) return &step;
    if (first == nullptr) first = &step;
  }
  return first;
}

absl::StatusOr<Diagnosis> Diagnose(const Recording& recording,
                                   absl::string_view profile) {
  absl::StatusOr<Replay> replay = ReplayCalls(recording, profile);
  if (!replay.ok()) return replay.status();
  Diagnosis diagnosis{*std::move(replay)};
  StepFinder finder(recording, diagnosis);
  for (const TraceLine& line : recording.trace().lines) finder.Add(line);
  return diagnosis;
}

}  // namespace faultline::faults
