#include "text/output_file.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace faultline {

absl::Status WriteOutput(const std::string& path, absl::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file != nullptr) {
    const bool whole =
        std::fwrite(text.data(), 1, text.size(), file) == text.size();
    if (std::fclose(file) == 0 && whole) return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path, ": ", std::strerror(errno)));
}

}  // namespace faultline
