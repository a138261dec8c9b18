#include <algorithm>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

void CheckResultOf(const Operation& op, Tick closed, Violations& out) {
  const auto report = [&](Promise promise, const char* what) {
    out.push_back({promise, what, Describe(op)});
  };
  if (!op.accepted()) {
    if (op.results > 0) {
      report(Promise::kEveryResult, "a refused operation got a result");
    }
    return;
  }
  if (op.started > closed) {
    report(Promise::kEveryResult, "an operation was accepted after Close");
  } else if (!op.injected() && closed != kNever && op.ended > closed) {
    report(Promise::kEveryResult,
           "Close returned before an operation's result");
  }
  if (op.validity == Validity::kMustBeRefused) {
    report(Promise::kInterface, "an invalid operation was accepted");
  }
  if (op.results > 1) report(Promise::kEveryResult, "a result came twice");
  if (op.results == 0) return;
  const absl::Status& status = op.result.status;
  if (status.ok() != (op.result.outcome == Outcome::kDone)) {
    report(Promise::kInterface, "a result's status and outcome disagree");
  }
  if (op.cancelled != kNever &&
      (!absl::IsCancelled(status) || op.ended < op.cancelled)) {
    report(Promise::kInterface, "Cancel said true, and did not cancel");
  }
}

void CheckReleaseOf(const Operation& op, bool reclaimed, Violations& out) {
  if (!op.trespass.empty()) {
    out.push_back({Promise::kBufferRelease,
                   "a buffer was within reach when it must not be",
                   absl::StrCat(Describe(op), ": ", op.trespass)});
  }
  const bool told =
      op.style == Style::kOnRelease || op.style == Style::kOwningCallback;
  if (!told || !op.accepted() || op.results == 0) return;
  if (op.releases > 1 || op.released < op.ended) {
    out.push_back({Promise::kBufferRelease,
                   "a buffer was released twice, or before the result",
                   Describe(op)});
  } else if (op.releases == 0 && reclaimed) {
    out.push_back(
        {Promise::kRecovery, "a buffer was never released", Describe(op)});
  }
}

// By when a call must have had its first answer.
Tick DueOf(const History& history, const Call& call) {
  const Tick closed = history.hosts[call.host].closed;
  if (call.started < closed) return closed;
  // Callbacks do not nest, so that of a call from one follows it.
  return call.from_callback ? history.clock : call.returned;
}

// For the calls that have only a callback.
void CheckRepliesOf(const History& history, const Call& call, bool reclaimed,
                    Violations& out) {
  const Tick closed = history.hosts[call.host].closed;
  const auto report = [&](Promise promise, const char* what) {
    out.push_back({promise, absl::StrCat(NameOf(call.action), " ", what),
                   Describe(call)});
  };
  const bool is_post = call.action == Action::kPost;
  if (!call.wants_reply) {
    if (!call.replies.empty()) {
      report(Promise::kEveryResult, "said false, and ran its function");
    }
    return;
  }
  if (call.started > closed && is_post) {
    return report(Promise::kEveryResult, "said true after Close");
  }
  const Tick due = DueOf(history, call);
  if (due != kNever && (call.replies.empty() || call.replies[0].tick > due)) {
    return report(Promise::kEveryResult,
                  call.started > closed ? "after Close did not call back"
                                        : "had no answer by the end of Close");
  }
  if (call.replies.empty()) return;
  const bool once = is_post || call.action == Action::kConnectMany ||
                    call.replies[0].status.ok();
  if (call.replies.size() > (once ? 1 : 2) ||
      (call.replies.size() == 2 && !call.replies[1].status.ok())) {
    report(Promise::kEveryResult, "called back too often");
  }
  if (is_post || call.action == Action::kConnectMany) return;
  if (call.subject == kNone) {
    if (!absl::IsFailedPrecondition(call.replies[0].status)) {
      report(Promise::kInterface, "of an empty Region did not say so");
    }
  } else if (reclaimed && call.started < closed && call.succeeded() == kNever) {
    report(Promise::kRecovery, "never said OK, though all was reclaimed");
  }
}

void CheckCollective(const History& history, const Call& call,
                     Violations& out) {
  size_t entered = 0;
  bool gathered = true;
  for (const Call& other : history.calls) {
    if (other.action != call.action || other.subject != call.subject ||
        other.started > call.succeeded()) {
      continue;
    }
    ++entered;
    gathered &= other.host < std::ssize(call.gathered) &&
                call.gathered[other.host] == other.contribution;
  }
  if (entered < history.hosts.size()) {
    out.push_back({Promise::kInterface,
                   "a collective ended before every rank had entered it",
                   Describe(call)});
  } else if (call.action == Action::kAllGather && !gathered) {
    out.push_back({Promise::kRightBytesInOrder,
                   "AllGather gave the wrong bytes", Describe(call)});
  }
}

void CheckStatesOf(const End& end, Violations& out) {
  const End::Change* last = nullptr;
  uint32_t generation = 0;
  for (const End::Change& change : end.changes) {
    const bool ready = change.state == EndpointState::kReady;
    if ((last != nullptr && last->state >= EndpointState::kClosed) ||
        (ready && change.generation != ++generation)) {
      out.push_back({Promise::kInterface,
                     "an endpoint left a final state, or skipped a generation",
                     absl::StrCat("at tick ", change.tick)});
    }
    last = &change;
  }
}

}  // namespace

void CheckResults(const Facts& facts, Violations& out) {
  const History& history = facts.history();
  // The last Close of each host, by when the faults had stopped.
  std::vector<const Call*> last_close(history.hosts.size());
  for (const Call& call : history.calls) {
    if (call.action == Action::kCloseContext) last_close[call.host] = &call;
  }
  const auto reclaimed = [&](int host) {
    return last_close[host] != nullptr &&
           last_close[host]->succeeded() != kNever;
  };
  for (const Operation& op : history.operations) {
    CheckResultOf(op, history.hosts[op.host].closed, out);
    CheckReleaseOf(op, reclaimed(op.host), out);
  }
  for (const Call& call : history.calls) {
    const HostRecord& host = history.hosts[call.host];
    switch (call.action) {
      case Action::kPost:
        if (!call.wants_reply && call.started < host.closing) {
          out.push_back({Promise::kEveryResult,
                         "an open context refused a Post", Describe(call)});
        }
        [[fallthrough]];
      case Action::kRevoke:
      case Action::kDeregister:
      case Action::kConnectMany:
      case Action::kCloseEndpoint:
        CheckRepliesOf(history, call, reclaimed(call.host), out);
        break;
      case Action::kBarrier:
      case Action::kAllGather:
        if (call.succeeded() != kNever) CheckCollective(history, call, out);
        break;
      default:
        break;
    }
    if (&call == last_close[call.host] && !reclaimed(call.host)) {
      out.push_back({Promise::kRecovery,
                     "Close fails, though the faults have stopped",
                     Describe(call)});
    }
  }
  for (const End& end : history.ends) CheckStatesOf(end, out);
}

}  // namespace faultline::workloads
