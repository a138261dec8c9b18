// One line of a trace, on its way to whatever stores it. The recorder, the
// injecting table and the simulator all report through this.
#ifndef FAULTLINE_TRANSPORT_VERBS_TRACE_EVENT_H_
#define FAULTLINE_TRANSPORT_VERBS_TRACE_EVENT_H_

#include <cstdint>
#include <variant>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace faultline {

// Never an address, a payload byte, a memory key or a job key. Objects go by
// their names ("client/qp2").
struct TraceField {
  absl::string_view key;
  std::variant<int64_t, absl::string_view> value;
};

struct TraceEvent {
  int64_t time_ns = 0;  // Since the start of the run.
  absl::string_view host;
  absl::string_view kind;  // "call", "completion", "packet", ...
  absl::Span<const TraceField> fields;
};

class TraceSink {
 public:
  virtual ~TraceSink() = default;

  // What `event` points to is valid only during the call.
  virtual void Write(const TraceEvent& event) = 0;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_TRACE_EVENT_H_
