#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

// With more lost messages than this, the receiver may not learn their tags.
constexpr size_t kMostLossesByTag = 64;

std::string Both(const Operation& a, const Operation& b) {
  return absl::StrCat(Describe(a), " and ", Describe(b));
}

// A claim that shows a message as lost tells of it there and then.
Tick ToldAt(const Operation& failed) {
  return failed.envelope && failed.envelope->lost ? failed.queued
                                                  : failed.ended;
}

class MatchingCheck {
 public:
  MatchingCheck(const Facts& facts, Violations& out)
      : facts_(facts), history_(facts.history()), out_(out) {
    for (const Operation* op : facts.operations()) {
      if (op->action == Action::kSend) sends_[op->end].push_back(op);
      if (op->action == Action::kSendActive ||
          (op->action == Action::kSend && facts.TakerOf(*op) == nullptr)) {
        ++untaken_[op->end];
      }
      if (IsTaggedReceive(op->action)) receives_[op->host].push_back(op);
    }
  }

  void Run() {
    for (const auto& [host, receives] : receives_) {
      for (const Operation* receive : receives) {
        if (!GotMessage(*receive) || !CheckMessage(*receive)) continue;
        CheckEarlierMessages(*receive);
        CheckEarlierReceives(*receive);
      }
    }
    CheckActiveMessages();
    for (const SignalStream& stream : facts_.signal_streams()) {
      CheckSignals(stream);
    }
  }

 private:
  // What is wrong with a message whoever gets it; null if nothing.
  const char* FlawOf(const Operation* send, const Digest& digest, int host,
                     EndpointId source, size_t length, Tick tick) const {
    if (send == nullptr || !digest.IsOf(send->id)) {
      return "a message arrived with bytes that nobody sent";
    }
    // A receive with no room needs only the envelope, which Probe shows too.
    const bool only_envelope = digest.head.empty() && send->size > 0;
    if (!only_envelope && (!send->accepted() || IsFailed(*send))) {
      return "a message arrived whose send was refused or failed";
    }
    if (!facts_.Faces(host, source, send->end) || send->started > tick) {
      return "a message arrived from the wrong endpoint";
    }
    return length != send->size ? "a message has the wrong length" : nullptr;
  }

  const char* FlawOf(const Operation& receive, const Operation* send) const {
    const Completion& result = receive.result;
    const int source = facts_.EndOf(receive.host, result.source);
    if (const char* flaw =
            FlawOf(send, receive.digest, receive.host, result.source,
                   result.length, receive.ended)) {
      return flaw;
    }
    if (facts_.TakerOf(*send) != &receive) return "a message arrived twice";
    if (result.tag != send->tag ||
        !Fits(receive, send->tag, send->matching_context) ||
        (receive.end != kNone && receive.end != source)) {
      return "a receive took a message that it does not fit";
    }
    if (result.status.ok() != (send->size <= receive.size)) {
      return "a receive is wrong about truncation";
    }
    const auto& seen = receive.envelope;
    if (seen && (seen->source != result.source || seen->tag != result.tag ||
                 seen->length != result.length || seen->lost)) {
      return "a receive took another message than its probe had shown";
    }
    if (send->synchronous && facts_.DoneAt(*send) < receive.queued) {
      return "a synchronous send was done before a receive matched it";
    }
    if (source != kNone && history_.ends[source].closed < receive.queued) {
      return "a message was received after its endpoint's Close";
    }
    return nullptr;
  }

  bool CheckMessage(const Operation& receive) {
    const Operation* send = facts_.MessageOf(receive);
    const char* flaw = FlawOf(receive, send);
    if (flaw == nullptr) return true;
    out_.push_back(
        {Promise::kRightBytesInOrder, flaw,
         send == nullptr ? Describe(receive) : Both(receive, *send)});
    return false;
  }

  // Whether the connection that lost the message came and went while the
  // receiver was still reconnecting. To it, that is all one failure.
  bool IsOneOutage(const Operation& failed, const Operation& lost) const {
    if (failed.end == kNone) return false;
    const auto next = [&](int end, EndpointState state, Tick after) {
      for (const End::Change& change : history_.ends[end].changes) {
        if (change.state == state && change.tick > after) return change.tick;
      }
      return kNever;
    };
    const bool was_reconnecting = next(failed.end, EndpointState::kReconnecting,
                                       failed.started) < failed.ended;
    return was_reconnecting &&
           next(lost.end, EndpointState::kReconnecting, lost.started) <
               next(failed.end, EndpointState::kReady, failed.ended);
  }

  bool WasTold(const Operation& lost, const Operation& receive) {
    const bool tag_known = untaken_[lost.end] <= kMostLossesByTag;
    return std::ranges::any_of(
        facts_.LossesToldAt(receive.host), [&](const Operation* failed) {
          return facts_.Faces(*failed, lost.end) &&
                 (failed->ended > facts_.EarlierConnectionEnded(lost) ||
                  IsOneOutage(*failed, lost)) &&
                 (failed->queued < receive.queued ||
                  ToldAt(*failed) < receive.ended) &&
                 (tag_known
                      ? Fits(*failed, lost.tag, lost.matching_context)
                      : failed->matching_context == lost.matching_context);
        });
  }

  // Then the receiver itself dropped what that endpoint had.
  bool ClosedAnEarlierEnd(const Operation& receive, const Operation& send) {
    return std::ranges::any_of(
        facts_.EndsOf(facts_.SessionOf(send.end), receive.host), [&](int end) {
          return history_.ends[end].id != receive.result.source &&
                 history_.ends[end].closed < receive.ended;
        });
  }

  // Each earlier message that fits went to an earlier receive, or was missed.
  void CheckEarlierMessages(const Operation& receive) {
    const Operation& send = *facts_.MessageOf(receive);
    for (const Operation* earlier : sends_[send.end]) {
      if (earlier == &send) return;
      if (!Fits(receive, earlier->tag, earlier->matching_context) ||
          (earlier->generation != send.generation &&
           ClosedAnEarlierEnd(receive, send))) {
        continue;
      }
      const Operation* taker = facts_.TakerOf(*earlier);
      // A receive that names a listener's new endpoint does not fit what the
      // old one has kept.
      const bool kept_elsewhere =
          taker != nullptr
              ? taker->result.source != receive.result.source
              : facts_.WeightOf(*earlier) >= kMessageOverhead + earlier->size &&
                    earlier->generation != send.generation &&
                    facts_.IsSplit(facts_.SessionOf(send.end));
      if (receive.end != kNone && kept_elsewhere) continue;
      if (taker != nullptr && taker->queued > receive.queued) {
        return out_.push_back({Promise::kRightBytesInOrder,
                               "a message overtook an earlier one",
                               Both(receive, *earlier)});
      }
      if (taker == nullptr && !WasTold(*earlier, receive)) {
        return out_.push_back({Promise::kNoSilentGap,
                               "a receive went past a lost message",
                               Both(receive, *earlier)});
      }
    }
  }

  // No earlier receive that fits was still waiting.
  void CheckEarlierReceives(const Operation& receive) {
    const Operation& send = *facts_.MessageOf(receive);
    const int source = facts_.EndOf(receive.host, receive.result.source);
    const Tick closing = history_.hosts[receive.host].closing;
    for (const Operation* earlier : receives_[receive.host]) {
      if (earlier->queued >= receive.queued || earlier->envelope ||
          earlier->ended < receive.ended ||
          !Fits(*earlier, send.tag, send.matching_context) ||
          (earlier->end != kNone && earlier->end != source)) {
        continue;
      }
      const Operation* own = facts_.MessageOf(*earlier);
      const bool waited = own != nullptr ? own->started > receive.ended
                          : earlier->cancelled != kNever
                              ? earlier->cancelled > receive.ended
                              : earlier->ended > closing &&
                                    earlier->result.source == EndpointId{};
      if (!waited || receive.ended > closing) continue;
      return out_.push_back({Promise::kRightBytesInOrder,
                             "a receive overtook an earlier one",
                             Both(receive, *earlier)});
    }
  }

  void CheckActiveMessages() {
    std::map<std::pair<int, int>, const Operation*> last;
    for (const ActiveMessage& handled : history_.active_messages) {
      const Operation* send = facts_.MessageOf(handled);
      const int source = facts_.EndOf(handled.host, handled.source);
      const char* flaw = FlawOf(send, handled.digest, handled.host,
                                handled.source, handled.length, handled.tick);
      if (flaw == nullptr) {
        const Operation*& previous = last[{send->end, source}];
        if (handled.number != send->tag) flaw = "the wrong handler ran";
        if (previous != nullptr && previous->started >= send->started) {
          flaw = "an active message came twice or out of order";
        }
        previous = send;
      }
      if (flaw == nullptr) continue;
      out_.push_back({Promise::kRightBytesInOrder, flaw,
                      absl::StrCat("at tick ", handled.tick)});
    }
  }

  // Signals are all alike, so they can only be counted.
  void CheckSignals(const SignalStream& stream) {
    Operations met;
    for (const Operation* expectation : stream.expectations) {
      if (GotMessage(*expectation)) met.push_back(expectation);
    }
    std::ranges::sort(met, {}, &Operation::ended);
    auto sent = stream.sent.begin();
    for (const Operation* expectation : met) {
      while (sent != stream.sent.end() && IsFailed(**sent)) ++sent;
      if (sent == stream.sent.end() ||
          (*sent++)->started > expectation->ended ||
          expectation->wrong_cookie) {
        return out_.push_back(
            {Promise::kRightBytesInOrder,
             "an expectation was met by nothing that was sent",
             Describe(*expectation)});
      }
    }
    for (size_t i = 0; i < stream.unbroken.size(); ++i) {
      if (!IsFailed(*stream.sent[i])) continue;
      return out_.push_back({Promise::kNoSilentGap,
                             "an expectation went past a lost signal",
                             Both(*stream.unbroken[i], *stream.sent[i])});
    }
  }

  const Facts& facts_;
  const History& history_;
  Violations& out_;
  // By end, and by host.
  std::map<int, Operations> sends_;
  std::map<int, size_t> untaken_;
  std::map<int, Operations> receives_;
};

}  // namespace

void CheckMatching(const Facts& facts, Violations& out) {
  MatchingCheck(facts, out).Run();
}

}  // namespace faultline::workloads
