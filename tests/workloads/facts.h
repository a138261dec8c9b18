// What follows from a history, and several checks need.
#ifndef FAULTLINE_TESTS_WORKLOADS_FACTS_H_
#define FAULTLINE_TESTS_WORKLOADS_FACTS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "tests/workloads/history.h"
#include "tests/workloads/model.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

using Operations = std::vector<const Operation*>;

// What the bounds count for each message, beside its payload.
inline constexpr size_t kMessageOverhead = 128;

// Whether a receive got a message, be it truncated.
bool GotMessage(const Operation& receive);
// Whether an operation had a timeout, and its result came after that.
bool IsOverdue(const Operation& op);
bool Fits(const Operation& receive, uint64_t tag, uint16_t matching_context);
bool IsFailed(const Operation& op);

// The signals or the notifications that one host sends in one session.
struct SignalStream {
  int session = kNone;
  int receiver = 0;
  // Both in the order in which they were started.
  Operations sent;
  Operations expectations;
  // Those that were met before any told of a loss. The nth is for sent[n].
  Operations unbroken;
};

// From when on a one-sided operation can have no effect.
struct Fence {
  Tick tick = kNever;
  Promise promise = Promise::kNoLateAccess;
};

class Facts {
 public:
  // Both must outlive it.
  Facts(const Workload& workload, const History& history);

  const Workload& workload() const { return workload_; }
  const History& history() const { return history_; }
  const ContextOptions& options(int host) const {
    return workload_.hosts[host].options;
  }
  // The accepted ones, in the order in which they were started.
  const Operations& operations() const { return operations_; }
  const std::vector<SignalStream>& signal_streams() const { return streams_; }

  // kNone if there is none.
  int EndOf(int host, EndpointId id) const;
  int SessionOf(int end) const;
  int PeerOf(int end) const;
  // A session's ends at one host.
  std::vector<int> EndsOf(int session, int host) const;
  // Whether a host made more than one endpoint for it.
  bool IsSplit(int session) const { return split_[session]; }
  // Whether what `end` receives can be from the peer's `sender`.
  bool Faces(int end, int sender) const;
  // The same for an endpoint that a result names, which the program may never
  // have heard of.
  bool Faces(int host, EndpointId source, int sender) const;
  bool Faces(const Operation& receive, int sender) const;
  // When it became closed or failed.
  Tick EndedAt(int end) const;

  // When the connection before that of `op` ended; 0 if there was none.
  Tick EarlierConnectionEnded(const Operation& op) const;
  // The most that a message or signal counts against the receiver's bounds.
  size_t WeightOf(const Operation& sent) const;

  // By its result, by a flush or by its notification. kNever if not known.
  Tick DoneAt(const Operation& op) const { return done_at_[op.id]; }
  // The message that a receive or a handler got; null if nobody sent it.
  const Operation* MessageOf(const Operation& receive) const {
    return message_of_[receive.id];
  }
  const Operation* MessageOf(const ActiveMessage& handled) const;
  // The first receive that got a message; null if none did.
  const Operation* TakerOf(const Operation& send) const {
    return taker_of_[send.id];
  }
  // The receives of a host that failed over a lost message, and the claims that
  // it never received.
  const Operations& LossesToldAt(int host) const { return told_[host]; }
  // Whether a receive was cancelled or timed out, having matched nothing.
  bool GaveUp(const Operation& receive) const;
  // Whether it failed in a way that says that a message may be missing.
  bool TellsOfLoss(const Operation& receive) const;
  // The end that such a one blames; kNone if it names none.
  int SourceOf(const Operation& receive) const;

  // The first Revoke or Deregister that covers a key: its call, and its OK.
  Tick DoomedAt(int key) const { return keys_[key].first; }
  Tick DeadAt(int key) const { return keys_[key].second; }
  // When the peer learned that `end` can no longer reach it.
  Tick ShutOutAt(int end) const { return shut_out_[end]; }
  Fence FenceOf(const Operation& access) const;
  // The first sighting of all of a region from `tick` on; null if none.
  const Sighting* SightingAfter(int region, Tick tick) const;

 private:
  void FindSplitSessions();
  void ResolveInjected();
  void IdentifyMessages();
  void GatherSignals();
  void DateKeys();
  bool HasAnotherWayIn(const Call& close) const;
  void DateCloses();

  const Workload& workload_;
  const History& history_;
  Operations operations_;
  std::map<std::pair<int, EndpointId>, int> end_of_id_;
  std::vector<bool> split_;
  std::vector<Tick> done_at_;
  Operations message_of_;
  Operations taker_of_;
  std::vector<Operations> told_;
  std::vector<SignalStream> streams_;
  std::vector<std::pair<Tick, Tick>> keys_;
  std::vector<Tick> shut_out_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_FACTS_H_
