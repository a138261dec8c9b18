// Other programs' words for verbs' numbers, as patterns in lower case.
#ifndef FAULTLINE_FAULTS_LOGS_PHRASES_H_
#define FAULTLINE_FAULTS_LOGS_PHRASES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

struct Phrase {
  absl::string_view pattern;
  int value;
};

struct CallPhrase {
  absl::string_view pattern;
  Verb verb;
  int to = -1;  // The QP's next state, if the phrase implies one.
};

absl::Span<const Phrase> StatusPhrases();  // As ibv_wc_status_str prints them.
absl::Span<const Phrase> EventPhrases();   // As ibv_event_type_str does.
absl::Span<const Phrase> OpcodePhrases();  // Values are ibv_wc_opcode.
absl::Span<const CallPhrase> ProsePhrases();  // "destroy completion queue"
absl::Span<const CallPhrase> FirmwareCommands();
absl::Span<const Phrase> FirmwareStatuses();  // Values are errnos.

// The ibv_wc_status for a syndrome in an mlx5 completion; -1 if there is none.
int StatusOfSyndrome(uint64_t syndrome);

// Whether mlx5 NICs have been seen to report the two together.
bool IsUsualVendorError(int status, uint64_t vendor_err);

struct ErrnoText {
  std::string text;  // Plain text, not a pattern.
  int error;
};
const std::vector<ErrnoText>& ErrnoTexts();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_PHRASES_H_
