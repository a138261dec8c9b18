#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

// Whether the receiver asked for all that came in a session.
bool AskedForAll(const Facts& facts, int session, int receiver) {
  const History& history = facts.history();
  return history.hosts[receiver].drained &&
         std::ranges::all_of(facts.EndsOf(session, receiver), [&](int end) {
           return history.ends[end].closed == kNever;
         });
}

// The first time that the receiver's endpoint for `sender` ended. One of a
// group that the program does not know counts.
Tick OrphanedAt(const Facts& facts, int sender) {
  Tick tick = kNever;
  for (int end = 0; end < std::ssize(facts.history().ends); ++end) {
    if (facts.Faces(end, sender)) tick = std::min(tick, facts.EndedAt(end));
  }
  return tick;
}

// A group that fails leaves, from each rank, a collective's message and a
// notice of the failure.
size_t UnreadOfGroup(const Facts& facts, int host) {
  const bool failed =
      std::ranges::any_of(facts.history().calls, [](const Call& call) {
        return call.action >= Action::kJoin &&
               call.action <= Action::kAllGather && call.succeeded() == kNever;
      });
  const size_t largest =
      kMessageOverhead + RegularLane(facts.options(host)).buffer_bytes;
  return failed ? 2 * largest * (facts.history().hosts.size() - 1) : 0;
}

// Whether max_orphaned_bytes can have forced out a message of `sender`.
bool CanOverflow(const Facts& facts, int sender) {
  const Tick drained = facts.history().drained;
  if (OrphanedAt(facts, sender) > drained) return false;
  const int receiver = facts.PeerOf(sender);
  size_t bytes = UnreadOfGroup(facts, receiver);
  for (const Operation* op : facts.operations()) {
    const bool is_kept = op->action == Action::kSend ||
                         op->action == Action::kSignal ||
                         op->action == Action::kPutAndNotify;
    if (!is_kept || facts.PeerOf(op->end) != receiver) continue;
    const Tick orphaned = OrphanedAt(facts, op->end);
    const Operation* taker = facts.TakerOf(*op);
    if (orphaned > drained || (taker != nullptr && taker->ended < orphaned)) {
      continue;
    }
    bytes += facts.WeightOf(*op);
  }
  return bytes > facts.options(receiver).data.max_orphaned_bytes;
}

// Whether the receiver may never have seen a completion for what `sender` sent.
bool MayMissCompletions(const Facts& facts, int sender) {
  const History& history = facts.history();
  const Disturbance& faults = history.hosts[facts.PeerOf(sender)].disturbance;
  if (faults.lost_completions) return true;
  for (int end = 0; faults.late_completions && end < std::ssize(history.ends);
       ++end) {
    // Only the sender hears of a connection that failed before it had started.
    if (end != sender && !facts.Faces(end, sender)) continue;
    for (const End::Change& change : history.ends[end].changes) {
      if (change.state > EndpointState::kReady && change.tick < history.drained)
        return true;
    }
  }
  return false;
}

// Whether `sender` has sent a payload that left no entry for the pad, which
// shows it to be whole.
bool LacksPads(const Facts& facts, int sender) {
  const int entries = facts.workload().max_sge;
  return entries > 1 &&
         std::ranges::any_of(facts.operations(), [&](const Operation* op) {
           return op->end == sender && op->on_device && op->pieces >= entries;
         });
}

// The cases in which the manual lets the receive of a done message fail.
bool MayFail(const Facts& facts, const Operation& send,
             const Operation& receive, bool overflow) {
  if (!facts.Faces(receive, send.end) || receive.ended < send.started) {
    return false;
  }
  if (overflow && absl::IsDataLoss(receive.result.status)) return true;
  const Disturbance& faults = facts.history().hosts[receive.host].disturbance;
  const bool payload_unseen =
      faults.stuck_qps ||
      (LacksPads(facts, send.end) && MayMissCompletions(facts, send.end));
  return Fits(receive, send.tag, send.matching_context) &&
         ((!send.eager && payload_unseen) ||
          (send.host == receive.host && receive.on_device));
}

void CheckMessages(const Facts& facts, Violations& out) {
  const History& history = facts.history();
  std::set<const Operation*> handled;
  for (const ActiveMessage& message : history.active_messages) {
    handled.insert(facts.MessageOf(message));
  }
  std::map<int, bool> overflows;
  for (const Operation* send : facts.operations()) {
    if (send->action > Action::kSendActive ||
        facts.DoneAt(*send) >= history.drained ||
        facts.TakerOf(*send) != nullptr || handled.contains(send)) {
      continue;
    }
    const int receiver = facts.PeerOf(send->end);
    if (!AskedForAll(facts, facts.SessionOf(send->end), receiver)) continue;
    const auto [overflow, is_new] = overflows.try_emplace(send->end);
    if (is_new) overflow->second = CanOverflow(facts, send->end);
    if (send->action == Action::kSend &&
        std::ranges::any_of(facts.LossesToldAt(receiver),
                            [&, may = overflow->second](const Operation* r) {
                              return MayFail(facts, *send, *r, may);
                            })) {
      continue;
    }
    out.push_back(
        send->injected()
            ? Violation{Promise::kFlushCovers,
                        "Flush said OK, and an injected message never arrived",
                        Describe(*send)}
            : Violation{Promise::kDoneIsDelivered,
                        "a send was done, and its message never arrived",
                        Describe(*send)});
    return;
  }
}

void CheckSignalsArrive(const Facts& facts, const SignalStream& stream,
                        Violations& out) {
  const History& history = facts.history();
  // An expectation names its endpoint, and a group may not have told which.
  const bool named = !facts.EndsOf(stream.session, stream.receiver).empty() &&
                     (facts.workload().setup != Workload::Setup::kGroup ||
                      !facts.IsSplit(stream.session));
  if (!named || !AskedForAll(facts, stream.session, stream.receiver)) return;
  ptrdiff_t missing = std::ranges::count_if(stream.sent, [&](const auto* op) {
    return facts.DoneAt(*op) < history.drained;
  });
  bool told = false;
  for (const Operation* expectation : stream.expectations) {
    const bool failed = facts.TellsOfLoss(*expectation);
    told |= failed;
    if (GotMessage(*expectation) || (failed && expectation->wrong_cookie)) {
      --missing;
    }
  }
  // One whose completion is lost has no bytes to be found by.
  if (missing <= 0 || MayMissCompletions(facts, stream.sent[0]->end) ||
      (told && CanOverflow(facts, stream.sent[0]->end))) {
    return;
  }
  out.push_back({Promise::kDoneIsDelivered,
                 "a signal or notification was done, and never arrived",
                 Describe(*stream.sent[0]) + " or a later one"});
}

}  // namespace

void CheckDelivery(const Facts& facts, Violations& out) {
  CheckMessages(facts, out);
  for (const SignalStream& stream : facts.signal_streams()) {
    CheckSignalsArrive(facts, stream, out);
  }
}

}  // namespace faultline::workloads
