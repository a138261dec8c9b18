// Keeps users' text from becoming markup.
#ifndef FAULTLINE_FAULTS_REPORT_HTML_TEXT_H_
#define FAULTLINE_FAULTS_REPORT_HTML_TEXT_H_

#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

// Safe as the content of an element, and as a quoted attribute value.
inline std::string EscapeHtml(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_HTML_TEXT_H_
