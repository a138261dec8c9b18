#include "stacks/source.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <system_error>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "text/decoder.h"
#include "text/input_file.h"

namespace faultline::stacks {

const std::vector<std::string>& SourceLines(const std::string& path) {
  constexpr size_t kLargestSource = size_t{64} << 20;
  static auto* const files =
      new std::map<std::string, std::vector<std::string>>;
  const auto [entry, is_new] = files->try_emplace(path);
  std::vector<std::string>& lines = entry->second;
  if (!is_new) return lines;
  const char* const workspace = std::getenv("BUILD_WORKSPACE_DIRECTORY");
  const std::filesystem::path file =
      std::filesystem::path(workspace == nullptr ? "." : workspace) / path;
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error)) return lines;
  absl::StatusOr<std::string> text = ReadInput(file, kLargestSource);
  if (text.ok()) text = DecodeText(*std::move(text));
  if (text.ok()) lines = absl::StrSplit(*text, '\n');
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  return lines;
}

}  // namespace faultline::stacks
