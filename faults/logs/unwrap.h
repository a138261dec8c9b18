// Takes off what terminals, launchers and log collectors put around a message.
#ifndef FAULTLINE_FAULTS_LOGS_UNWRAP_H_
#define FAULTLINE_FAULTS_LOGS_UNWRAP_H_

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

// `text` is printable ASCII. `stream` is the same for the lines of one writer,
// and as far as the wrapping shows, differs between writers.
using MessageSink =
    absl::FunctionRef<void(absl::string_view text, absl::string_view stream)>;

// Sees a line once it is printable, and spares the rest of the work on the many
// that cannot matter.
using MessageFilter = absl::FunctionRef<bool(absl::string_view line)>;

// Passes on each message in `line`: one, unless JSON holds several lines.
void Unwrap(absl::string_view line, MessageFilter wanted, MessageSink sink);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_UNWRAP_H_
