// A trace with its lines joined up: calls with their returns, and objects with
// their parents and their fates.
#ifndef FAULTLINE_FAULTS_TRACE_RECORDING_H_
#define FAULTLINE_FAULTS_TRACE_RECORDING_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/trace/trace.h"
#include "transport/verbs/recorder/record.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

inline constexpr size_t kMaxTraceProcesses = 8192;

// A call that takes this long has stalled its thread.
inline constexpr int64_t kSlowCallNs = 1'000'000'000;

struct RecordedCall;

// What counts objects and calls for itself: a host, or one process of it.
struct RecordedProcess {
  size_t index = 0;
  absl::string_view host;
  int64_t number = 0;  // Among those of its host, from 1.
  bool shares_host = false;
  std::string label;  // "client", or "client process 2" if it shares its host.
};

struct StateChange {
  const TraceLine* line = nullptr;
  int state = IBV_QPS_RESET;
};

struct RecordedObject {
  bool is(internal::HandleKind kind) const { return id.kind == kind; }
  bool AliveAt(const TraceLine& line) const;
  // Of a QP, just before `line`.
  int StateAt(const TraceLine& line) const;
  const RecordedObject& context() const;

  size_t index = 0;
  internal::ObjectId id;
  std::string name;  // "qp2"
  const RecordedProcess* process = nullptr;
  const RecordedCall* made_by = nullptr;
  const RecordedCall* destroyed_by = nullptr;
  std::vector<const RecordedObject*> parents;   // What it keeps busy.
  std::vector<const RecordedObject*> children;  // What keeps it busy.
  std::vector<const RecordedCall*> destroys;    // Every attempt.
  std::vector<StateChange> states;              // Of a QP.
};

struct RecordedCall {
  bool succeeded() const { return end != nullptr && error == 0; }
  Verb family() const { return InfoOf(verb).family; }
  // Waiting in these, and EAGAIN from them, are no trouble.
  bool reads_events() const {
    return verb == Verb::kGetAsyncEvent || verb == Verb::kGetCqEvent;
  }
  // Whether it is a destroy that libibverbs would never let return.
  bool has_unacked_events() const {
    return begin->Has("unacked_cq_events") ||
           begin->Has("unacked_async_events");
  }
  // Of a post that failed: the requests before the one that was refused.
  int64_t posted() const { return end != nullptr ? end->Number("posted") : 0; }
  const TraceLine& last_line() const { return end != nullptr ? *end : *begin; }

  uint32_t index = 0;
  Verb verb = Verb::kPollCq;
  const RecordedProcess* process = nullptr;
  const TraceLine* begin = nullptr;
  const TraceLine* end = nullptr;  // Null if it never returned.
  int error = 0;
  const RecordedObject* subject = nullptr;  // The object that it acts on.
  const RecordedObject* made = nullptr;
  // Lines that were written while it was in progress.
  const TraceLine* fault = nullptr;
  const TraceLine* refusal = nullptr;
};

// Owns the trace. Pointers into it survive a move. Lines compare by address.
class Recording {
 public:
  static absl::StatusOr<Recording> From(absl::StatusOr<Trace> trace);

  const Trace& trace() const { return trace_; }
  const std::deque<RecordedProcess>& processes() const { return processes_; }
  const std::deque<RecordedCall>& calls() const { return calls_; }
  const std::deque<RecordedObject>& objects() const { return objects_; }

  // Null if there is none. A line from the simulator names no process, and is
  // taken for the first of its host.
  const RecordedProcess* ProcessOf(const TraceLine& line) const;
  const RecordedObject* ObjectIn(const TraceLine& line,
                                 absl::string_view key) const;
  // The call whose outcome `line` is: its return, or itself if it has none.
  const RecordedCall* CallEndingAt(const TraceLine& line) const;

  // Whether its return may only be missing because the file was cut off.
  bool IsCutOffIn(const RecordedCall& call) const;

  // The "run" line of a simulator; null for a trace from hardware or from a
  // flight recorder.
  const TraceLine* simulation() const { return simulation_; }
  // Why a flight recorder was written, and how many records it had dropped.
  absl::string_view reason() const { return reason_; }
  bool has_gaps() const { return has_gaps_; }

 private:
  class Builder;
  Recording() = default;

  Trace trace_;
  std::deque<RecordedProcess> processes_;
  std::deque<RecordedCall> calls_;
  std::deque<RecordedObject> objects_;
  std::map<std::pair<absl::string_view, int64_t>, RecordedProcess*>
      process_by_name_;
  std::map<std::pair<size_t, absl::string_view>, RecordedObject*> by_name_;
  std::vector<uint32_t> call_by_line_;  // One more than its index, or 0.
  const TraceLine* simulation_ = nullptr;
  absl::string_view reason_;
  bool has_gaps_ = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_RECORDING_H_
