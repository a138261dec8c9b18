#include <algorithm>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

// What a timeout may be late by, beside the time that its host is busy: the
// connection that it fails must drain.
constexpr absl::Duration kLateness = absl::Seconds(1);

bool MayFailReceive(const Facts& facts, const Causes& causes,
                    const Operation& receive) {
  const HostRecord& host = facts.history().hosts[receive.host];
  if (receive.cancelled != kNever || host.closing < receive.ended ||
      (IsOverdue(receive) && absl::IsDeadlineExceeded(receive.result.status))) {
    return true;
  }
  const int source = facts.SourceOf(receive);
  const int session = facts.SessionOf(source);
  if (session == kNone) {
    return source == kNone ? host.disturbance.any
                           : causes.AnyAt(receive.host, receive.ended);
  }
  if (facts.PeerOf(source) == receive.host && receive.on_device) return true;
  return receive.validity != Validity::kValid ||
         causes.Any(session, receive.ended);
}

void CheckOutcome(const Facts& facts, const Causes& causes, const Operation& op,
                  Violations& out) {
  const HostRecord& host = facts.history().hosts[op.host];
  const auto report = [&](const char* what, const absl::Status& status) {
    const bool fresh = op.end != kNone &&
                       facts.SessionOf(op.end) == facts.history().fresh_session;
    out.push_back({fresh ? Promise::kRecovery : Promise::kDoneWithoutFaults,
                   absl::StrCat(NameOf(op.action), " ", what),
                   absl::StrCat(Describe(op), ": ", status.ToString())});
  };
  if (!op.accepted()) {
    const bool excused = op.validity != Validity::kValid ||
                         IsTryAgain(op.admission) ||
                         absl::IsAborted(op.admission) ||
                         host.closing < op.started || host.disturbance.any ||
                         (op.end != kNone &&
                          causes.Any(facts.SessionOf(op.end), op.started + 1));
    if (!excused) report("was refused with no cause", op.admission);
    return;
  }
  if (op.results == 0) return;
  if (op.timeout && !host.disturbance.any &&
      op.end_time - op.start_time >
          2 * *op.timeout + causes.BusyTime(op.host) + kLateness) {
    report("ended long after its timeout", op.result.status);
  }
  if (op.result.status.ok()) return;
  const bool excused = IsReceive(op.action)
                           ? GotMessage(op) || MayFailReceive(facts, causes, op)
                       // A flush also reports what an earlier connection lost.
                       : op.action == Action::kFlush && op.end != kNone
                           ? causes.Any(facts.SessionOf(op.end), op.ended)
                           : causes.Excuse(op, op.ended);
  if (!excused) report("failed with no cause", op.result.status);
}

void CheckStaysUp(const Facts& facts, const Causes& causes, int index,
                  Violations& out) {
  const End& end = facts.history().ends[index];
  // Of two ConnectMany that cross, one endpoint gives way.
  if (end.session == kNone ||
      (facts.workload().setup == Workload::Setup::kConnectMany &&
       facts.IsSplit(end.session))) {
    return;
  }
  for (const End::Change& change : end.changes) {
    if (change.state <= EndpointState::kReady ||
        causes.Any(end.session, change.tick)) {
      continue;
    }
    return out.push_back(
        {end.session == facts.history().fresh_session
             ? Promise::kRecovery
             : Promise::kDoneWithoutFaults,
         "a connection ended with no cause",
         absl::StrCat("end ", index, ": ", change.status.ToString())});
  }
}

// A group fails as a whole, and its messages queue behind the program's.
bool MayFailGroup(const Facts& facts, const Causes& causes, const Call& call) {
  const History& history = facts.history();
  const int hosts = static_cast<int>(history.hosts.size());
  size_t sent = 0;
  for (const Operation* op : facts.operations()) {
    if (op->action == Action::kSend) sent += op->size + kMessageOverhead;
  }
  for (int a = 0; a < hosts; ++a) {
    if (history.hosts[a].closing < call.replies[0].tick ||
        sent > facts.options(a).data.max_unexpected_bytes ||
        causes.BusyTime(a) >= absl::Seconds(10)) {
      return true;
    }
    for (int b = 0; b < a; ++b) {
      if (causes.AreFragile(a, b)) return true;
    }
  }
  return causes.AnyBesideTheGroup(call.replies[0].tick);
}

bool MayFailCall(const Facts& facts, const Causes& causes, const Call& call) {
  const HostRecord& host = facts.history().hosts[call.host];
  const Tick tick = call.replies[0].tick;
  if (call.action >= Action::kJoin) return MayFailGroup(facts, causes, call);
  if (host.closing < tick) return true;
  switch (call.action) {
    case Action::kConnect:
      return causes.Any(call.subject, tick);
    case Action::kConnectMany:
      return causes.AnyAt(call.host, tick);
    case Action::kRevoke:
    case Action::kDeregister:
      return call.subject == kNone || host.disturbance.any;
    default:
      return host.disturbance.any;
  }
}

}  // namespace

void CheckFailures(const Facts& facts, const Causes& causes, Violations& out) {
  const History& history = facts.history();
  for (int end = 0; end < std::ssize(history.ends); ++end) {
    CheckStaysUp(facts, causes, end, out);
  }
  for (const Operation& op : history.operations) {
    CheckOutcome(facts, causes, op, out);
  }
  for (const Call& call : history.calls) {
    if (call.action == Action::kCloseContext &&
        !history.hosts[call.host].disturbance.any &&
        call.elapsed > call.duration + kLateness) {
      out.push_back({Promise::kRecovery, "Close took longer than its timeout",
                     Describe(call)});
    }
    if (call.replies.empty() || call.replies[0].status.ok() ||
        MayFailCall(facts, causes, call)) {
      continue;
    }
    out.push_back({Promise::kDoneWithoutFaults,
                   absl::StrCat(NameOf(call.action), " failed with no cause"),
                   Describe(call)});
  }
}

}  // namespace faultline::workloads
