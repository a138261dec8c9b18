#include "faults/trace/call_positions.h"

#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "faults/trace/replay_device.h"
#include "transport/verbs/names.h"

namespace faultline::faults {

using internal::HandleKind;

Selectors SelectProcess(const RecordedProcess* process) {
  Selectors select;
  if (process == nullptr) return select;
  select.host = PlanHostName(process->host);
  if (process->shares_host) select.process = absl::StrCat(process->number);
  return select;
}

void SelectObject(const RecordedObject* object, Selectors& select) {
  if (object == nullptr) return;
  const auto number = static_cast<int>(object->id.number);
  if (object->is(HandleKind::kQp)) select.qp = number;
  if (object->is(HandleKind::kCq)) select.cq = number;
  if (object->is(HandleKind::kMr)) select.mr = number;
}

CallPositions::CallPositions(const Recording& recording)
    : at_(recording.calls().size()) {
  std::map<std::tuple<size_t, Verb, int, int, int, int>, size_t> previous;
  for (const RecordedCall& call : recording.calls()) {
    const Selectors select = RuleFor(call).select;
    const auto [it, is_first] =
        previous.try_emplace({call.process->index, call.family(), select.qp,
                              select.cq, select.mr, select.to},
                             call.index);
    Position& position = at_[call.index];
    position.nth = is_first ? 1 : at_[it->second].nth + 1;
    if (!is_first) at_[it->second].is_last = false;
    it->second = call.index;
    // The recorder's own count also covers the calls that it has dropped.
    const int64_t recorded = call.begin->Number("nth");
    if (select == SelectProcess(call.process) && recorded > 0) {
      position.nth = static_cast<uint64_t>(recorded);
    }
  }
}

Rule CallPositions::RuleFor(const RecordedCall& call) {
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

}  // namespace faultline::faults
