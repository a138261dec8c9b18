#include "verbs_sim/process/open_files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace faultline::sim {
namespace {

using Kind = BorrowedFile::Kind;

template <typename T>
T SocketOption(int socket, int option) {
  T value = {};
  socklen_t length = sizeof(value);
  getsockopt(socket, SOL_SOCKET, option, &value, &length);
  return value;
}

bool IsSameFile(int fd, const struct stat& file) {
  struct stat other = {};
  return fstat(fd, &other) == 0 && other.st_dev == file.st_dev &&
         other.st_ino == file.st_ino;
}

Kind KindOf(int fd, const struct stat& file) {
  if (S_ISCHR(file.st_mode)) {
    if (file.st_rdev == makedev(1, 8) || file.st_rdev == makedev(1, 9)) {
      return Kind::kRandom;
    }
    return major(file.st_rdev) == 1 ? Kind::kImmediate : Kind::kOutside;
  }
  if (!S_ISSOCK(file.st_mode) && !S_ISFIFO(file.st_mode)) {
    // An anonymous inode has no type, or on some kernels that of a file.
    static const dev_t kAnonymous = [] {
      struct stat any = {};
      fstat(remote::Fd(eventfd(0, EFD_CLOEXEC)).get(), &any);
      return any.st_dev;
    }();
    return file.st_dev == kAnonymous ? Kind::kOther : Kind::kImmediate;
  }
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (IsSameFile(stream, file)) return Kind::kOutside;
  }
  if (S_ISFIFO(file.st_mode)) return Kind::kPipe;
  return SocketOption<ucred>(fd, SO_PEERCRED).pid == getpid() ? Kind::kRunner
                                                              : Kind::kSocket;
}

// Whether `fd` is a signalfd for one of `pending`, or an epoll set with one.
// The kernel would answer for the runner's own signals.
bool ShowsSignal(const RealThread& thread, long fd, uint64_t pending) {
  const std::string info = thread.ReadProcFile(absl::StrCat("fdinfo/", fd));
  for (absl::string_view line : absl::StrSplit(info, '\n')) {
    if (absl::ConsumePrefix(&line, "sigmask:")) {
      return (std::strtoull(line.data(), nullptr, 16) & pending) != 0;
    }
    if (absl::ConsumePrefix(&line, "tfd:")) {
      const long member = std::strtol(line.data(), nullptr, 10);
      if (member != fd && ShowsSignal(thread, member, pending)) return true;
    }
  }
  return false;
}

}  // namespace

BorrowedFile::BorrowedFile(RealThread& thread, int fd)
    : thread_(&thread),
      fd_(fd),
      copy_(thread.Borrow(fd)),
      kind_(fstat(copy_, &status_) == 0 ? KindOf(copy_, status_)
                                        : Kind::kClosed) {}

int BorrowedFile::ReadyFor(int events) const {
  if (kind_ == Kind::kClosed) return POLLNVAL;
  if (kind_ == Kind::kOther && (events & POLLIN) != 0) {
    const uint64_t pending = thread_->PendingSignals();
    if (pending != 0 && ShowsSignal(*thread_, fd_, pending)) return POLLIN;
  }
  pollfd look = {copy_, static_cast<int16_t>(events), 0};
  poll(&look, 1, 0);
  return look.revents;
}

bool BorrowedFile::IsNonBlocking() const {
  return (fcntl(copy_, F_GETFL) & O_NONBLOCK) != 0;
}

bool BorrowedFile::IsStream() const {
  return kind_ == Kind::kPipe ||
         SocketOption<int>(copy_, SO_TYPE) == SOCK_STREAM;
}

bool BorrowedFile::IsWriteOnly() const {
  return (fcntl(copy_, F_GETFL) & O_ACCMODE) == O_WRONLY;
}

bool BorrowedFile::IsListening() const {
  return SocketOption<int>(copy_, SO_ACCEPTCONN) != 0;
}

bool BorrowedFile::IsEpollSet() const {
  return epoll_ctl(copy_, EPOLL_CTL_DEL, thread_->process.pidfd.get(),
                   nullptr) != 0 &&
         errno == ENOENT;
}

Nanos BorrowedFile::Timeout(int option) const {
  const auto limit = SocketOption<timeval>(copy_, option);
  const Nanos time = limit.tv_sec * kSecond + limit.tv_usec * kMicrosecond;
  return time == 0 ? kNever : time;
}

bool BorrowedFile::IsStillOpen() const {
  return IsSameFile(thread_->CopyDescriptor(fd_).get(), status_);
}

}  // namespace faultline::sim
