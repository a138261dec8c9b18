// The patterns that log formats are written in. Both pattern and text are in
// lower case.
//
//   a space   any number of spaces, even none
//   (a|b|)    one of these; they hold only plain text and spaces
//   *         the least text, up to kLongestSkip, after which the rest matches
//   {name}    a field, which the caller reads
//   \x        the character x itself
#ifndef FAULTLINE_FAULTS_LOGS_PATTERN_H_
#define FAULTLINE_FAULTS_LOGS_PATTERN_H_

#include <cstddef>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

inline constexpr size_t kLongestSkip = 300;

// Reads the field `name` off the front of `text`; false if it is not there.
using FieldReader =
    absl::FunctionRef<bool(absl::string_view name, absl::string_view& text)>;

struct Extent {
  size_t begin = 0;
  size_t end = 0;
};

// Removes a match from the front of `text`. Fields may be read even if it
// fails.
bool ConsumePattern(absl::string_view pattern, absl::string_view& text,
                    FieldReader fields);
bool ConsumePattern(absl::string_view pattern, absl::string_view& text);

// The first match that does not start in the middle of a word. `pattern` must
// start with plain text.
std::optional<Extent> FindPattern(absl::string_view pattern,
                                  absl::string_view text, FieldReader fields);

// The position of `part`, or npos. Unlike find, it is fast in every build mode.
size_t FindText(absl::string_view text, absl::string_view part,
                size_t from = 0);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_PATTERN_H_
