// Other programs' words for verbs' numbers, as patterns in lower case.
#ifndef FAULTLINE_FAULTS_LOGS_PHRASES_H_
#define FAULTLINE_FAULTS_LOGS_PHRASES_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/logs/log_pattern.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

struct Phrase {
  LogPattern pattern;
  int value;
};

struct CallPhrase {
  LogPattern pattern;
  Verb verb;
  int to = -1;  // The QP's next state, if the phrase implies one.
};

absl::Span<const Phrase> StatusPhrases();  // As ibv_wc_status_str prints them.
absl::Span<const Phrase> EventPhrases();   // As ibv_event_type_str does.
absl::Span<const Phrase> OpcodePhrases();  // Values are ibv_wc_opcode.
absl::Span<const CallPhrase> ProsePhrases();  // "destroy completion queue"
absl::Span<const CallPhrase> FirmwareCommands();
absl::Span<const Phrase> FirmwareStatuses();  // Values are errnos.

// The ibv_wc_status for a syndrome in an mlx5 completion.
std::optional<int> StatusOfSyndrome(uint64_t syndrome);

// Whether mlx5 NICs have been seen to report the two together.
bool IsUsualVendorError(int status, uint64_t vendor_err);

// The errno of the first strerror text in `text`.
std::optional<int> FindErrnoText(absl::string_view text);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_PHRASES_H_
