// A regular expression that finds a message in a log, and reads its fields.
// Pattern and text are in lower case. The syntax is RE2's, with three
// abbreviations:
//
//   a space   any number of spaces, even none
//   ...       the least text, up to 300 characters, after which the rest
//   matches {name}    a field of fields.h
#ifndef FAULTLINE_FAULTS_LOGS_LOG_PATTERN_H_
#define FAULTLINE_FAULTS_LOGS_LOG_PATTERN_H_

#include <cstddef>
#include <mutex>
#include <optional>

#include "absl/strings/string_view.h"
#include "faults/logs/logged_failure.h"

namespace faultline::faults {

struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

// For constants: it is compiled at its first use, and that is never freed. Any
// thread may call.
class LogPattern {
 public:
  constexpr LogPattern(const char* pattern = nullptr) : pattern_(pattern) {}

  // Null for a pattern that a table leaves out.
  const char* text() const { return pattern_; }

  // The first match at or after `from` that does not start in the middle of a
  // word, and whose fields are valid. Only then is `failure` changed.
  std::optional<TextRange> Find(absl::string_view text, LoggedFailure& failure,
                                size_t from = 0) const;
  bool MatchesAllOf(absl::string_view text) const;

 private:
  struct Compiled;
  const Compiled& compiled() const;

  const char* pattern_;
  mutable std::once_flag once_;
  mutable const Compiled* compiled_ = nullptr;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_LOG_PATTERN_H_
