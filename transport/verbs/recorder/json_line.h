// The JSON of one trace line. Nothing here allocates or locks, so a signal
// handler may use it.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_JSON_LINE_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_JSON_LINE_H_

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/trace_event.h"

namespace faultline::internal {

// Gives `out` the line in pieces, ending with the newline. Bytes that are not
// UTF-8 become U+FFFD.
void FormatJsonLine(const TraceEvent& event,
                    absl::FunctionRef<void(absl::string_view)> out);

// Creates or empties `path`. Returns a descriptor, or -1 with errno.
int CreateTraceFile(const char* path);

// Writes all of `bytes`. Returns 0 or an errno.
int WriteFully(int fd, absl::string_view bytes);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_JSON_LINE_H_
