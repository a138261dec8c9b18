// The table of log formats. To read another, add a row to formats.cc.
#ifndef FAULTLINE_FAULTS_LOGS_FORMATS_H_
#define FAULTLINE_FAULTS_LOGS_FORMATS_H_

#include <array>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/logs/clue.h"

namespace faultline::faults {

// Patterns are as in pattern.h, with the fields of fields.h. For a failed call,
// the errno and the QP's next state are then looked for in the rest of the
// message.
struct LogFormat {
  absl::string_view pattern;
  // Each is looked for in the message, or in the lines that continue it.
  std::array<absl::string_view, 3> details = {};
  Clue given = {};           // What the pattern implies without saying it.
  bool needs_errno = false;  // Without one, the call did not fail.
};

// Of those that match, the one that starts first wins, and then the first row.
absl::Span<const LogFormat> LogFormats();

// A line with none of these is skipped unread. Every format has one.
absl::Span<const absl::string_view> TroubleWords();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_FORMATS_H_
