#include "faults/trace/to_plan.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "faults/plan/actions.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/trace/replay_device.h"
#include "faults/trace/wording.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

using internal::HandleKind;

constexpr size_t kMaxCommentBytes = 400;
// A failure that took this long is injected with its delay.
constexpr absl::Duration kNoticeableDelay = absl::Milliseconds(500);

// The host and, where it has several, the process.
Selectors SelectProcess(const RecordedProcess* process) {
  Selectors select;
  if (process == nullptr) return select;
  select.host = PlanHostName(process->host);
  if (process->shares_host) select.process = absl::StrCat(process->number);
  return select;
}

// Adds qp=, cq= or mr=, if `object` is one of those.
void SelectObject(const RecordedObject* object, Selectors& select) {
  if (object == nullptr) return;
  const auto number = static_cast<int>(object->id.number);
  if (object->is(HandleKind::kQp)) select.qp = number;
  if (object->is(HandleKind::kCq)) select.cq = number;
  if (object->is(HandleKind::kMr)) select.mr = number;
}

// A rule with no effect that matches `call` and those like it. It names the
// call's own object where it can, since that survives a change of timing.
Rule RuleMatching(const RecordedCall& call) {
  Rule rule{.where = call.family(), .select = SelectProcess(call.process)};
  // These take their objects inside a struct, where a plan does not look.
  if (call.verb == Verb::kAckAsyncEvent || call.family() == Verb::kCreateQp ||
      call.verb == Verb::kReregMr) {
    return rule;
  }
  SelectObject(call.subject, rule.select);
  if (call.verb == Verb::kModifyQp && call.subject != nullptr) {
    const int to = call.begin->Named("to", kQpStateNames).value_or(kAny);
    if (!kQpStateNames.Find(to).empty()) rule.select.to = to;
  }
  return rule;
}

// Which match of its rule a call is.
struct CallPosition {
  uint64_t nth = 0;
  bool is_last = true;
};

// By RecordedCall::index.
std::vector<CallPosition> PositionsOfCalls(const Recording& recording) {
  std::vector<CallPosition> at(recording.calls().size());
  std::map<std::tuple<size_t, Verb, int, int, int, int>, size_t> previous;
  for (const RecordedCall& call : recording.calls()) {
    const Selectors select = RuleMatching(call).select;
    const auto [it, is_first] =
        previous.try_emplace({call.process->index, call.family(), select.qp,
                              select.cq, select.mr, select.to},
                             call.index);
    CallPosition& position = at[call.index];
    position.nth = is_first ? 1 : at[it->second].nth + 1;
    if (!is_first) at[it->second].is_last = false;
    it->second = call.index;
    // The recorder's own count also covers the calls that it has dropped.
    const int64_t recorded = call.begin->Number("nth");
    if (select == SelectProcess(call.process) && recorded > 0) {
      position.nth = static_cast<uint64_t>(recorded);
    }
  }
  return at;
}

Effect EffectOf(const RecordedCall& call, bool is_ignored) {
  if (call.end == nullptr) return {.action = Action::kHang};
  if (is_ignored) return {.action = Action::kIgnore};
  const absl::Duration took =
      absl::Trunc(absl::Nanoseconds(call.end->time_ns - call.begin->time_ns),
                  absl::Milliseconds(1));
  if (took < kNoticeableDelay) {
    return {.action = Action::kErrno,
            .error = call.error,
            .accept = static_cast<int>(
                std::clamp<int64_t>(call.posted(), 0, INT16_MAX))};
  }
  return {.action = Action::kDelay, .error = call.error, .delay = took};
}

// Whether the program would make `call` at the same point of another run.
bool IsLandmark(const RecordedCall& call, bool has_gaps) {
  if (!call.succeeded()) return false;
  return call.made != nullptr || call.verb == Verb::kModifyQp ||
         (call.family() == Verb::kPostSend && !has_gaps);
}

class PlanWriter {
 public:
  PlanWriter(const Recording& recording, const Diagnosis& diagnosis)
      : recording_(recording),
        replay_(diagnosis.replay),
        positions_(PositionsOfCalls(recording)),
        plan_(replay_.device.plan) {}

  void AddFiredRules() {
    std::set<absl::string_view> seen;
    for (const TraceLine& line : recording_.trace().lines) {
      if (line.kind() != "fault" || !seen.insert(line.Text("rule")).second)
        continue;
      if (std::optional<Rule> rule = RuleOf(&line)) {
        Add(*std::move(rule), line, "this rule fired in the recorded run");
      } else {
        Note(line, "a rule that this release cannot read fired");
      }
    }
  }

  void AddStep(const Step& step) {
    if (step.kind == Verdict::Kind::kInjected) return;
    if (!step.calls.empty()) {
      step.is_cause() ? InjectCalls(step) : ExpectCall(step);
    } else if (step.line->kind() == "completion") {
      AddCompletion(step);
    } else if (step.line->kind() == "event") {
      step.is_cause() ? InjectEvent(step) : ExpectEvent(step);
    } else if (step.line->kind() == "cm_event") {
      Rule rule{.expect = true,
                .where = Noun::kCmEvent,
                .select = SelectProcess(step.process)};
      rule.select.type = step.line->Named("type", kCmEventNames).value_or(kAny);
      Add(std::move(rule), *step.line, step.text);
    } else if (step.line->kind() == "finding") {
      ExpectFinding(step, step.line->Text("finding"));
    }
  }

  Plan Finish() {
    while (DropRuleWithoutItsMoment()) {
    }
    std::ranges::stable_partition(plan_.rules, std::not_fn(&Rule::expect));
    std::string comment = absl::StrCat("From ", recording_.trace().source, ".");
    if (const auto& difference = replay_.first_difference) {
      absl::StrAppend(&comment, "\nThe simulator refuses ",
                      PlaceOf(*difference->call),
                      ", which succeeded: see faultline replay.");
    }
    if (left_out_ > 0) {
      absl::StrAppend(&comment, "\n", left_out_, " later rules are left out.");
    }
    plan_.comment = comment + notes_;
    return std::move(plan_);
  }

 private:
  struct Anchor {
    std::string name;
    int64_t first_event_ns = 0;
  };

  static std::string Source(const TraceLine& line, absl::string_view text) {
    return absl::StrCat("line ", line.number, ": ",
                        absl::ClippedSubstr(text, 0, kMaxCommentBytes));
  }

  void Note(const TraceLine& line, absl::string_view text) {
    if (++note_count_ <= 20) absl::StrAppend(&notes_, "\n", Source(line, text));
  }

  void Add(Rule rule, const TraceLine& line, absl::string_view text,
           absl::string_view guess = {}) {
    const std::string formatted = FormatRule(rule);
    if (!written_.insert(formatted).second) return;
    // A trace may hold values that no plan can.
    if (const auto parsed = ParseRule(formatted);
        !parsed.ok() || *parsed != rule ||
        (!rule.name.empty() && !names_.insert(rule.name).second)) {
      return Note(line, absl::StrCat("no rule can say this: ", text));
    }
    if (plan_.rules.size() >= kMaxRulesFromTrace) {
      ++left_out_;
      return;
    }
    rule.comment = Source(line, text);
    if (!guess.empty()) absl::StrAppend(&rule.comment, "\nguess: ", guess);
    plan_.rules.push_back(std::move(rule));
  }

  // A rule that held something until a moment that never came has fired, and
  // the rule for that moment has not.
  bool DropRuleWithoutItsMoment() {
    const auto is_named = [this](const Moment& moment) {
      return moment.name.empty() ||
             std::ranges::count(plan_.rules, moment.name, &Rule::name) > 0;
    };
    const auto orphan =
        std::ranges::find_if(plan_.rules, [&](const Rule& rule) {
          return !is_named(rule.at) || !is_named(rule.effect.until) ||
                 !is_named(rule.select.after.value_or(Moment())) ||
                 !is_named(rule.select.until.value_or(Moment()));
        });
    if (orphan == plan_.rules.end()) return false;
    absl::StrAppend(&notes_,
                    "\nLeft out, since its moment is not in the trace: ",
                    FormatRule(*orphan));
    plan_.rules.erase(orphan);
    return true;
  }

  // One rule for each run of consecutive matches.
  void InjectCalls(const Step& step) {
    for (size_t first = 0, end = 1; first < step.calls.size(); first = end++) {
      const RecordedCall& call = *step.calls[first];
      const uint64_t nth = positions_[call.index].nth;
      while (end < step.calls.size() &&
             positions_[step.calls[end]->index].nth == nth + (end - first)) {
        ++end;
      }
      Rule rule = RuleMatching(call);
      rule.schedule = Schedule::Range(nth, nth + (end - first) - 1);
      rule.effect = EffectOf(
          call, call.succeeded() &&
                    replay_.verdicts[call.index].kind == Verdict::Kind::kCause);
      absl::string_view guess;
      if (call.end == nullptr) {
        guess = "it may only have been in progress when the trace ended";
      } else if (recording_.has_gaps() && internal::IsDataPath(call.verb)) {
        guess = "the position, since earlier posts were dropped";
      } else if (recording_.has_gaps() && end - first > 1 &&
                 positions_[step.calls[end - 1]->index].is_last) {
        rule.schedule = Schedule::From(nth);
        guess = "it never stops failing";
      }
      Add(std::move(rule), call.last_line(),
          first == 0 ? step.text : OutcomeText(call), guess);
    }
  }

  void ExpectCall(const Step& step) {
    const RecordedCall& call = *step.calls.front();
    if (call.subject != nullptr && !call.subject->AliveAt(*call.begin)) {
      ExpectFinding(step, "use-after-destroy");
    } else if (call.error == 0 && call.has_unacked_events()) {
      ExpectFinding(step, "unacked-event");
    } else if (call.error != 0) {
      Rule rule = RuleMatching(call);
      rule.expect = true;
      rule.effect = Effect::Errno(call.error);
      Add(std::move(rule), *step.line, step.text);
    }
  }

  void ExpectFinding(const Step& step, absl::string_view kind) {
    // Whether a run looks for leaks is up to its flags, not to its plan.
    if (kind == "leak") return Note(*step.line, step.text);
    Add({.expect = true,
         .where = Noun::kFinding,
         .select = {.kind = std::string(kind)}},
        *step.line, step.text);
  }

  void AddCompletion(const Step& step) {
    Rule rule{
        .expect = !step.is_cause(),
        .where = Noun::kCompletion,
        .select = SelectProcess(step.process),
        .effect = {.action = Action::kStatus,
                   .status = *step.line->Named("status", kWcStatusNames)}};
    SelectObject(step.object, rule.select);
    if (rule.expect) return Add(std::move(rule), *step.line, step.text);
    rule.select.queue = step.is_receive ? kRecvQueue : kSendQueue;
    rule.schedule =
        Schedule::Nth(static_cast<uint64_t>(step.completions_before) + 1);
    rule.effect.vendor_err =
        static_cast<uint32_t>(step.line->Number("vendor_err"));
    Add(std::move(rule), *step.line, step.text,
        "the queue, and the position, from the completions recorded before it");
  }

  void ExpectEvent(const Step& step) {
    Rule rule{.expect = true,
              .where = Noun::kEvent,
              .select = SelectProcess(step.process)};
    rule.select.type = step.line->Named("type", kEventNames).value_or(kAny);
    SelectObject(step.object, rule.select);
    Add(std::move(rule), *step.line, step.text);
  }

  void InjectEvent(const Step& step) {
    const std::optional<Action> action =
        ActionThatRaises(step.line->Named("type", kEventNames).value_or(kAny));
    if (!action || step.process == nullptr) {
      return Note(*step.line, absl::StrCat(step.text, " cannot be injected"));
    }
    Rule rule{.where = Noun::kAt,
              .at = MomentOf(step),
              .select = {.host = PlanHostName(step.process->host)},
              .effect = {.action = *action}};
    if (step.object != nullptr) {
      rule.select.dev = replay_.device.DeviceOf(*step.object);
    }
    rule.select.port = static_cast<int>(step.line->Number("port", kAny));
    Add(std::move(rule), *step.line, step.text,
        "the moment, from the last call before the event was read");
  }

  // Recorded times mean nothing on a virtual clock, but their differences do.
  Moment MomentOf(const Step& step) {
    const auto& calls = recording_.calls();
    auto it = std::partition_point(
        calls.begin(), calls.end(),
        [&](const RecordedCall& call) { return call.begin < step.line; });
    while (it != calls.begin()) {
      const RecordedCall& call = *--it;
      if (call.process != step.process ||
          !IsLandmark(call, recording_.has_gaps())) {
        continue;
      }
      const auto [anchor, is_new] = anchors_.try_emplace(
          call.index,
          Anchor{absl::StrCat("line", call.begin->number), step.line->time_ns});
      if (is_new) {
        Rule mark = RuleMatching(call);
        mark.name = anchor->second.name;
        mark.schedule = Schedule::Nth(positions_[call.index].nth);
        Add(std::move(mark), *call.begin,
            "marks the last call before an event");
      }
      const int64_t later_ns =
          step.line->time_ns - anchor->second.first_event_ns;
      return {anchor->second.name,
              absl::Nanoseconds(std::max<int64_t>(later_ns, 0) + 1)};
    }
    return {"", absl::Nanoseconds(step.line->time_ns)};
  }

  const Recording& recording_;
  const Replay& replay_;
  const std::vector<CallPosition> positions_;
  Plan plan_;
  std::set<std::string> written_;
  std::set<std::string> names_;
  std::map<size_t, Anchor> anchors_;
  std::string notes_;
  size_t note_count_ = 0;
  size_t left_out_ = 0;
};

}  // namespace

Plan PlanFromTrace(const Recording& recording, const Diagnosis& diagnosis) {
  PlanWriter writer(recording, diagnosis);
  writer.AddFiredRules();
  for (const Step& step : diagnosis.steps) writer.AddStep(step);
  return writer.Finish();
}

}  // namespace faultline::faults
