// Tells in one pass whether a text holds any of some words.
#ifndef FAULTLINE_FAULTS_LOGS_WORD_SET_H_
#define FAULTLINE_FAULTS_LOGS_WORD_SET_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace faultline::faults {

// Every byte of a log goes through this. Any thread may call.
class WordSet {
 public:
  // `words` are in lower case, and match in any.
  explicit WordSet(absl::Span<const absl::string_view> words);

  bool AnyIn(absl::string_view text) const;

 private:
  // An Aho-Corasick automaton: for each state, the next one for each byte. A
  // state is the offset of its row, and kFound ends the search.
  static constexpr uint32_t kFound = UINT32_MAX;
  std::vector<uint32_t> next_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_WORD_SET_H_
