#include "text/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"

namespace faultline {

absl::Status ReadInputInPieces(
    const std::string& path,
    absl::FunctionRef<bool(absl::string_view bytes, uint64_t size)> take) {
  const auto failure = [] {
    return absl::InvalidArgumentError(std::generic_category().message(errno));
  };
  const int fd = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                             : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return failure();
  const absl::Cleanup closer = [fd] { close(fd); };
  struct stat info = {};
  const bool sized = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);

  std::string piece(size_t{64} << 10, '\0');
  while (const ssize_t length = read(fd, piece.data(), piece.size())) {
    if (length < 0 && errno == EINTR) continue;
    if (length < 0) return failure();
    const absl::string_view bytes(piece.data(), length);
    if (!take(bytes, sized ? info.st_size : 0)) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadInput(const std::string& path, size_t limit) {
  std::string all;
  const absl::Status status =
      ReadInputInPieces(path, [&](absl::string_view bytes, uint64_t) {
        return all.append(bytes.data(), bytes.size()).size() <= limit;
      });
  if (!status.ok()) return status;
  return all;
}

}  // namespace faultline
