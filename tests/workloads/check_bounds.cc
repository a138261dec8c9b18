#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

constexpr int kHandshakeLines = 10;
// An endpoint's change of state, or an attempt to connect, may be logged.
constexpr int kLinesForEachChange = 2;
// A lane that also carries credits has a window of at least this.
constexpr int kSmallestSharedWindow = 4;

// Bytes that are held from one tick to another.
class Ledger {
 public:
  void Hold(Tick from, Tick until, size_t bytes) {
    if (from >= until) return;
    changes_[from] += static_cast<int64_t>(bytes);
    changes_[until] -= static_cast<int64_t>(bytes);
  }

  void CheckAtMost(size_t limit, const char* what, int host,
                   Violations& out) const {
    int64_t held = 0;
    for (const auto& [tick, change] : changes_) {
      held += change;
      if (held <= static_cast<int64_t>(limit)) continue;
      return out.push_back(
          {Promise::kIsolation, what,
           absl::StrCat("h", host, " holds ", held, " bytes, of ", limit,
                        ", at tick ", tick)});
    }
  }

 private:
  std::map<Tick, int64_t> changes_;
};

// A message was surely held from when its send was done until a receive came
// for it. For one that was injected, its endpoint's end will do as well.
void CheckUnread(const Facts& facts, Violations& out) {
  std::map<int, Ledger> live;
  std::map<int, Ledger> orphaned;
  for (const Operation* send : facts.operations()) {
    const Operation* taker = facts.TakerOf(*send);
    if (taker == nullptr || !send->eager || taker->host == send->host) continue;
    const int end = facts.EndOf(taker->host, taker->result.source);
    if (end == kNone) continue;
    const size_t bytes = send->size + kMessageOverhead;
    const Tick ended = facts.EndedAt(end);
    live[end].Hold(send->injected() ? send->started : facts.DoneAt(*send),
                   std::min(taker->queued, ended), bytes);
    // A QP that cannot be stopped may bring it later.
    if (!facts.history().hosts[taker->host].disturbance.stuck_qps) {
      orphaned[taker->host].Hold(ended, taker->queued, bytes);
    }
  }
  for (const auto& [end, ledger] : live) {
    const int host = facts.history().ends[end].host;
    const LaneOptions& lane = RegularLane(facts.options(host));
    const size_t window = std::max(lane.receive_depth, kSmallestSharedWindow) *
                          (lane.buffer_bytes + kMessageOverhead);
    ledger.CheckAtMost(facts.options(host).data.max_unexpected_bytes + window,
                       "an endpoint keeps more unread messages than its bound",
                       host, out);
  }
  for (const auto& [host, ledger] : orphaned) {
    ledger.CheckAtMost(facts.options(host).data.max_orphaned_bytes,
                       "ended endpoints keep more messages than their bound",
                       host, out);
  }
}

// Faults are logged as they come, so only a run without any has a bound.
void CheckLog(const History& history, int host, Violations& out) {
  const std::vector<LogLine>& log = history.hosts[host].log;
  if (log.empty()) return;
  int64_t allowed = kHandshakeLines + 1 +
                    absl::ToInt64Seconds(log.back().time - log.front().time);
  for (const End& end : history.ends) {
    if (end.host == host) allowed += kLinesForEachChange * end.changes.size();
  }
  if (std::ssize(log) <= allowed) return;
  out.push_back(
      {Promise::kIsolation, "the log was flooded",
       absl::StrCat("h", host, " wrote ", log.size(), " lines, of ", allowed)});
}

}  // namespace

void CheckBounds(const Facts& facts, Violations& out) {
  CheckUnread(facts, out);
  const History& history = facts.history();
  if (std::ranges::any_of(history.hosts, [](const HostRecord& host) {
        return host.disturbance.any;
      })) {
    return;
  }
  for (int host = 0; host < std::ssize(history.hosts); ++host) {
    CheckLog(history, host, out);
  }
}

}  // namespace faultline::workloads
