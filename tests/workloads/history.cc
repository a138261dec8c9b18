#include "tests/workloads/history.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"

namespace faultline::workloads {
namespace {

constexpr absl::string_view kStateNames[] = {
    "connecting", "ready", "reconnecting", "closing", "closed", "failed"};
constexpr absl::string_view kOutcomeNames[] = {"done", "failed", "unknown"};

using Lines = std::multimap<Tick, std::string>;

std::string TimeText(absl::Time time) {
  return absl::FormatDuration(time - absl::UnixEpoch());
}

void AddLines(const Operation& op, Lines& lines) {
  lines.emplace(op.started,
                absl::StrCat(Describe(op), " at ", TimeText(op.start_time),
                             op.accepted() ? "" : " is refused: ",
                             op.admission.message()));
  lines.emplace(op.cancelled, absl::StrCat("op ", op.id, " is cancelled"));
  std::string result = absl::StrCat(
      "op ", op.id, " is ", kOutcomeNames[static_cast<int>(op.result.outcome)],
      " at ", TimeText(op.end_time));
  if (op.result.source != EndpointId{}) {
    absl::StrAppend(&result, ", from endpoint ",
                    static_cast<uint64_t>(op.result.source));
  }
  if (op.digest.id() >= 0) absl::StrAppend(&result, ", op ", op.digest.id());
  if (!op.result.status.ok()) {
    absl::StrAppend(&result, ": ", op.result.status.ToString());
  }
  lines.emplace(op.ended, result);
}

std::string NameText(const Call& call) {
  return absl::StrCat(
      NameOf(call.action),
      call.subject == kNone ? "" : absl::StrCat(" ", call.subject), " by h",
      call.host);
}

void AddLines(const Call& call, Lines& lines) {
  const std::string name = NameText(call);
  lines.emplace(call.started, name);
  for (const Call::Reply& reply : call.replies) {
    lines.emplace(reply.tick,
                  absl::StrCat(name, " says ", reply.status.ToString()));
  }
}

}  // namespace

Tick Call::succeeded() const {
  const auto ok = std::ranges::find_if(
      replies, [](const Reply& reply) { return reply.status.ok(); });
  return ok == replies.end() ? kNever : ok->tick;
}

std::string Describe(const Operation& op) {
  std::string text =
      absl::StrCat("op ", op.id, " (", op.injected() ? "injected " : "",
                   NameOf(op.action), " by h", op.host);
  if (op.end != kNone) absl::StrAppend(&text, " on end ", op.end);
  if (op.size != 0) absl::StrAppend(&text, ", ", op.size, " bytes");
  if (op.tag != 0) absl::StrAppend(&text, ", tag 0x", absl::Hex(op.tag));
  if (op.ignore != 0) absl::StrAppend(&text, ", masked");
  if (op.matching_context != 0) {
    absl::StrAppend(&text, ", context ", op.matching_context);
  }
  if (op.key != kNone) absl::StrAppend(&text, ", key ", op.key);
  return text + ")";
}

std::string Describe(const Call& call) {
  std::string text = absl::StrCat(NameText(call), ", at tick ", call.started);
  if (!call.replies.empty() && !call.replies[0].status.ok()) {
    absl::StrAppend(&text, ": ", call.replies[0].status.ToString());
  }
  return text;
}

std::string Describe(const History& history) {
  Lines lines = {{history.quiet, "-- the scripts have ended"},
                 {history.settled, "-- faults stop; hosts take every message"},
                 {history.drained, "-- the contexts close"}};
  for (const Operation& op : history.operations) AddLines(op, lines);
  for (const Call& call : history.calls) AddLines(call, lines);
  for (size_t i = 0; i < history.ends.size(); ++i) {
    const End& end = history.ends[i];
    for (const End::Change& change : end.changes) {
      lines.emplace(
          change.tick,
          absl::StrCat("end ", i, " (endpoint ", static_cast<uint64_t>(end.id),
                       " of h", end.host, ", session ", end.session, ") is ",
                       kStateNames[static_cast<int>(change.state)],
                       change.status.ok() ? "" : ": ",
                       change.status.message()));
    }
  }
  for (const ActiveMessage& message : history.active_messages) {
    lines.emplace(message.tick, absl::StrCat("h", message.host, " handles op ",
                                             message.digest.id()));
  }
  for (size_t i = 0; i < history.keys.size(); ++i) {
    lines.emplace(history.keys[i].given, absl::StrCat("key ", i, " of region ",
                                                      history.keys[i].region));
  }
  for (size_t i = 0; i < history.hosts.size(); ++i) {
    for (const LogLine& line : history.hosts[i].log) {
      lines.emplace(line.tick,
                    absl::StrCat("h", i, " logs at ", TimeText(line.time), ": ",
                                 line.text));
    }
  }
  lines.erase(kNever);
  std::string text;
  for (const auto& [tick, line] : lines) {
    absl::StrAppend(&text, tick, ": ", line, "\n");
  }
  return text;
}

}  // namespace faultline::workloads
