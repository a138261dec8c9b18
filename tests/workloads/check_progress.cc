#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

// Whether no receive had come for a message by `tick`.
bool IsUnread(const Facts& facts, const Operation& send, Tick tick) {
  const Operation* taker = facts.TakerOf(send);
  return taker == nullptr || taker->started > tick;
}

// Whether an operation may still have been waiting for a receive at `tick`.
bool AwaitsReceive(const Facts& facts, const Operation& op, Tick tick) {
  if (op.action == Action::kSend) return !op.eager && IsUnread(facts, op, tick);
  if (op.action != Action::kFlush) return false;
  return std::ranges::any_of(facts.operations(), [&](const Operation* send) {
    return send->injected() && send->host == op.host &&
           send->started < op.started &&
           (op.end == kNone || op.end == send->end) &&
           AwaitsReceive(facts, *send, tick);
  });
}

// Only what this very endpoint has sent, and its peer has not read, may keep a
// message from being accepted.
void CheckCanary(const Facts& facts, const Operation& canary, Violations& out) {
  const int peer = facts.PeerOf(canary.end);
  size_t unread = 0;
  for (const Operation* op : facts.operations()) {
    if (op->end != canary.end || op->started > canary.started) continue;
    if (op->action == Action::kSignal || op->action == Action::kPutAndNotify) {
      unread += kMessageOverhead;
    }
    if (op->action != Action::kSend || !IsUnread(facts, *op, canary.started)) {
      continue;
    }
    // It holds a send buffer, of which the endpoint may have only its own.
    if (op->injected() && !op->eager) return;
    unread += facts.WeightOf(*op);
  }
  if (unread > facts.options(peer).data.max_unexpected_bytes) return;
  out.push_back({Promise::kIsolation,
                 "a send gets no room, though its peer has no backlog",
                 Describe(canary)});
}

// Whether a Revoke or Deregister may still have been waiting at `tick`.
bool IsHeld(const Facts& facts, int region, Tick tick) {
  return std::ranges::any_of(facts.operations(), [&](const Operation* op) {
    return op->buffer_region == region && !op->injected() && op->ended > tick;
  });
}

// Whether the manual promises that a failure of `end`'s peer is found.
bool IsWatched(const Facts& facts, int end) {
  const History& history = facts.history();
  const int peer = facts.PeerOf(end);
  // A peer's NIC still answers if its Close has left a QP behind.
  return facts.options(history.ends[end].host).connections.keepalive_interval !=
             absl::InfiniteDuration() &&
         (history.hosts[peer].drained ||
          facts.ShutOutAt(end) < history.drained);
}

}  // namespace

void CheckProgress(const Facts& facts, const Causes& causes, Violations& out) {
  const History& history = facts.history();
  const Tick settled = history.settled;
  if (settled == kNever) return;
  for (const Operation& op : history.operations) {
    if (op.started > settled) continue;
    if (op.starved && !causes.Excuse(op, settled)) {
      CheckCanary(facts, op, out);
    }
    if (!op.accepted() || op.injected() || op.ended < settled) continue;
    // A receive is due once its message has been sent.
    const Operation* due = IsReceive(op.action) ? facts.MessageOf(op) : &op;
    if (due == nullptr || due->started > settled ||
        causes.Excuse(*due, settled) || AwaitsReceive(facts, *due, settled)) {
      continue;
    }
    out.push_back({Promise::kIsolation,
                   absl::StrCat(NameOf(op.action), " is held up by nothing"),
                   Describe(op)});
  }
  for (const Call& call : history.calls) {
    const HostRecord& host = history.hosts[call.host];
    if ((call.action != Action::kRevoke &&
         call.action != Action::kDeregister) ||
        !call.wants_reply || call.subject == kNone || call.started > settled ||
        call.succeeded() < settled || host.closing < settled ||
        host.disturbance.any || IsHeld(facts, call.subject, settled)) {
      continue;
    }
    out.push_back({Promise::kDoneWithoutFaults,
                   absl::StrCat(NameOf(call.action), " is held up by nothing"),
                   Describe(call)});
  }
}

void CheckNothingHangs(const Facts& facts, const Causes& causes,
                       Violations& out) {
  const History& history = facts.history();
  for (const Operation* op : facts.operations()) {
    // A receive is owed a result once it has been shown its message.
    const bool owed =
        IsReceive(op->action) ? op->envelope.has_value() : !op->injected();
    if (!owed || op->started > history.drained ||
        op->ended <= history.drained) {
      continue;
    }
    const int end = IsReceive(op->action) ? facts.SourceOf(*op) : op->end;
    const bool due = facts.SessionOf(end) == kNone
                         ? !causes.AnyAt(op->host, history.drained)
                         : !causes.Any(facts.SessionOf(end), history.drained) ||
                               IsWatched(facts, end);
    if (!due) continue;
    out.push_back({Promise::kEveryResult,
                   absl::StrCat(NameOf(op->action),
                                " has no result, though nothing is in its way"),
                   Describe(*op)});
  }
}

}  // namespace faultline::workloads
