// The table of log formats. To read another, add a row to formats.cc.
#ifndef FAULTLINE_FAULTS_LOGS_FORMATS_H_
#define FAULTLINE_FAULTS_LOGS_FORMATS_H_

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/logs/log_pattern.h"
#include "faults/logs/logged_failure.h"

namespace faultline::faults {

// For a failed call, the errno and the QP's next state are then looked for in
// the rest of the message.
struct LogFormat {
  LogPattern pattern;
  // Each is looked for in the message, or in the lines that continue it.
  LogPattern details[3] = {};
  LoggedFailure given = {};  // What the pattern implies without saying it.
  bool needs_errno = false;  // Without one, the call did not fail.
  bool needs_rdma = false;   // Its words also suit sockets.
};

// Of those that match, the one that starts first wins, and then the first row.
absl::Span<const LogFormat> LogFormats();

// A line without a keyword is skipped unread. Every format has one.
bool HasKeyword(absl::string_view line);

// Whether the line has a word that only RDMA software uses.
bool SpeaksOfRdma(absl::string_view line);

// Whether it has a word for a failure, and does not only announce the next
// line.
bool LooksLikeTrouble(absl::string_view line);

// As LoggedFailure::caveat, if the line shows one that holds for its whole log.
absl::string_view CaveatOfLog(absl::string_view line);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_FORMATS_H_
