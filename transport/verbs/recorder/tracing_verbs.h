// A table layer that reports every call, completion and event as it happens.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACING_VERBS_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACING_VERBS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "transport/verbs/trace_event.h"
#include "transport/verbs/verbs.h"

namespace faultline {

struct TracingOptions {
  std::string host = "host0";
  // Tells apart the processes of one host; 0 leaves the field out.
  int process = 0;
  // Nanoseconds since the start of the run. Without it, every time is 0.
  std::function<int64_t()> now_ns;
};

// `below` and `sink` must outlive the layer. Any thread may call it: it writes
// to `sink` from one thread at a time, holds no lock while it calls `below`,
// and leaves errno as `below` set it.
std::unique_ptr<Verbs> NewTracingVerbs(Verbs& below, TraceSink& sink,
                                       TracingOptions options);

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACING_VERBS_H_
