// Writes a file that the user named.
#ifndef FAULTLINE_TEXT_OUTPUT_FILE_H_
#define FAULTLINE_TEXT_OUTPUT_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace faultline {

// An error reads "cannot write PATH: reason".
absl::Status WriteOutput(const std::string& path, absl::string_view text);

}  // namespace faultline

#endif  // FAULTLINE_TEXT_OUTPUT_FILE_H_
