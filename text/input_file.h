// Reads a file that the user named; "-" is standard input. A file that cannot
// be read gives kInvalidArgument, with only the system's reason as its message.
#ifndef FAULTLINE_TEXT_INPUT_FILE_H_
#define FAULTLINE_TEXT_INPUT_FILE_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline {

// Hands each piece to `take`, until that returns false. `size` is the whole
// file's, or 0 for a pipe.
absl::Status ReadInputInPieces(
    const std::string& path,
    absl::FunctionRef<bool(absl::string_view bytes, uint64_t size)> take);

// Stops just past `limit`, so that the caller can refuse an endless file.
absl::StatusOr<std::string> ReadInput(const std::string& path, size_t limit);

}  // namespace faultline

#endif  // FAULTLINE_TEXT_INPUT_FILE_H_
