// What the report of a search shares with that of a trace.
#ifndef FAULTLINE_FAULTS_REPORT_TEXT_H_
#define FAULTLINE_FAULTS_REPORT_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

// "1 cell", "2 cells".
inline std::string Counted(uint64_t count, absl::string_view noun,
                           absl::string_view plural_suffix = "s") {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : plural_suffix);
}

// Safe as the content of an element, and as a quoted attribute value.
inline std::string EscapeHtml(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_TEXT_H_
