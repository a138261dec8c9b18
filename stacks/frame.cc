#include "stacks/frame.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "stacks/stack_table.h"

namespace faultline::stacks {

std::string Frame::Place() const {
  if (line != 0) return absl::StrCat(std::string(BaseName(file)), ":", line);
  return absl::StrCat(std::string(BaseName(module)), "+0x", absl::Hex(offset));
}

std::string Frame::ToString() const {
  const std::string start = function.empty() ? "" : function + " at ";
  if (line == 0) return start + Place();
  std::error_code error;
  const std::string here = std::filesystem::current_path(error).string() + "/";
  return absl::StrCat(start, absl::StripPrefix(file, here), ":", line);
}

}  // namespace faultline::stacks
