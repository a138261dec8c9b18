// Turns paths under /sys/class/infiniband* and /dev/infiniband into those of
// the files that the runner has written for this process's host.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tools/dropin/reports.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/hypercall.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::dropin {
namespace {

bool IsSimulated(const char* path) {
  for (const char* prefix : {"/sys/class/infiniband", "/sys/class/misc/rdma_cm",
                             "/dev/infiniband"}) {
    if (std::strncmp(path, prefix, std::strlen(prefix)) == 0) return true;
  }
  return false;
}

class ViewPath {
 public:
  explicit ViewPath(const char* path) : path_(path) {
    if (path == nullptr || !IsSimulated(path)) return;
    sim::remote::Hypercall(sim::remote::HypercallOp::kView);
    const int saved = errno;
    // A host has no files of its own until one of its processes calls a verb.
    if (Redirect(std::getenv(sim::remote::kHostVariable)) ||
        Redirect(sim::remote::kDefaultHost)) {
      path_ = buffer_.data();
    }
    errno = saved;
  }

  const char* get() const { return path_; }

 private:
  bool Redirect(const char* host) {
    const char* run = std::getenv(sim::remote::kRunVariable);
    if (run == nullptr || host == nullptr || *host == '\0') return false;
    const auto root = static_cast<size_t>(std::snprintf(
        buffer_.data(), buffer_.size(), "%s/%s/%s", run, kViewFolder, host));
    const size_t rest = std::strlen(path_) + 1;
    if (root + rest > buffer_.size() ||
        syscall(SYS_faccessat, AT_FDCWD, buffer_.data(), F_OK) != 0) {
      return false;
    }
    std::memcpy(&buffer_[root], path_, rest);
    return true;
  }

  const char* path_;
  std::array<char, PATH_MAX> buffer_;
};

mode_t ModeOf(int flags, va_list rest) {
  const bool creates =
      (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(rest, mode_t) : 0;
}

}  // namespace

#define FAULTLINE_REDIRECT(Result, name, parameters, ...) \
  FAULTLINE_INTERPOSE(Result, name, parameters) {         \
    const ViewPath view(path);                            \
    path = view.get();                                    \
    return FAULTLINE_NEXT(name)(__VA_ARGS__);             \
  }

#define FAULTLINE_REDIRECT_OPEN(name, parameters, ...) \
  FAULTLINE_INTERPOSE(int, name, parameters) {         \
    va_list rest;                                      \
    va_start(rest, flags);                             \
    const mode_t mode = ModeOf(flags, rest);           \
    va_end(rest);                                      \
    const ViewPath view(path);                         \
    path = view.get();                                 \
    return FAULTLINE_NEXT(name)(__VA_ARGS__, mode);    \
  }

// NOLINTBEGIN(bugprone-reserved-identifier)
// clang-format off
using PathName = const char*;
FAULTLINE_REDIRECT_OPEN(open, (PathName path, int flags, ...), path, flags)
FAULTLINE_REDIRECT_OPEN(open64, (PathName path, int flags, ...), path, flags)
FAULTLINE_REDIRECT_OPEN(openat, (int at, PathName path, int flags, ...), at, path, flags)
FAULTLINE_REDIRECT_OPEN(openat64, (int at, PathName path, int flags, ...), at, path, flags)
FAULTLINE_REDIRECT(int, __open_2, (PathName path, int flags), path, flags)
FAULTLINE_REDIRECT(int, __open64_2, (PathName path, int flags), path, flags)
FAULTLINE_REDIRECT(int, __openat_2, (int at, PathName path, int flags), at, path, flags)
FAULTLINE_REDIRECT(int, __openat64_2, (int at, PathName path, int flags), at, path, flags)
FAULTLINE_REDIRECT(void*, fopen, (PathName path, const char* mode), path, mode)
FAULTLINE_REDIRECT(void*, fopen64, (PathName path, const char* mode), path, mode)
FAULTLINE_REDIRECT(void*, opendir, (PathName path), path)
FAULTLINE_REDIRECT(int, scandir, (PathName path, void* list, void* keep, void* order), path, list, keep, order)
FAULTLINE_REDIRECT(int, scandir64, (PathName path, void* list, void* keep, void* order), path, list, keep, order)
FAULTLINE_REDIRECT(int, glob, (PathName path, int flags, void* on_error, void* found), path, flags, on_error, found)
FAULTLINE_REDIRECT(int, glob64, (PathName path, int flags, void* on_error, void* found), path, flags, on_error, found)
FAULTLINE_REDIRECT(int, chdir, (PathName path), path)
FAULTLINE_REDIRECT(int, stat, (PathName path, void* status), path, status)
FAULTLINE_REDIRECT(int, stat64, (PathName path, void* status), path, status)
FAULTLINE_REDIRECT(int, lstat, (PathName path, void* status), path, status)
FAULTLINE_REDIRECT(int, lstat64, (PathName path, void* status), path, status)
FAULTLINE_REDIRECT(int, fstatat, (int at, PathName path, void* status, int flags), at, path, status, flags)
FAULTLINE_REDIRECT(int, fstatat64, (int at, PathName path, void* status, int flags), at, path, status, flags)
FAULTLINE_REDIRECT(int, statx, (int at, PathName path, int flags, unsigned mask, void* status), at, path, flags, mask, status)
FAULTLINE_REDIRECT(int, __xstat, (int version, PathName path, void* status), version, path, status)
FAULTLINE_REDIRECT(int, __xstat64, (int version, PathName path, void* status), version, path, status)
FAULTLINE_REDIRECT(int, __lxstat, (int version, PathName path, void* status), version, path, status)
FAULTLINE_REDIRECT(int, __lxstat64, (int version, PathName path, void* status), version, path, status)
FAULTLINE_REDIRECT(int, access, (PathName path, int mode), path, mode)
FAULTLINE_REDIRECT(int, eaccess, (PathName path, int mode), path, mode)
FAULTLINE_REDIRECT(int, euidaccess, (PathName path, int mode), path, mode)
FAULTLINE_REDIRECT(int, faccessat, (int at, PathName path, int mode, int flags), at, path, mode, flags)
FAULTLINE_REDIRECT(ssize_t, getxattr, (PathName path, const char* key, void* to, size_t size), path, key, to, size)
FAULTLINE_REDIRECT(ssize_t, lgetxattr, (PathName path, const char* key, void* to, size_t size), path, key, to, size)
FAULTLINE_REDIRECT(ssize_t, readlink, (PathName path, char* to, size_t size), path, to, size)
FAULTLINE_REDIRECT(char*, realpath, (PathName path, char* to), path, to)
FAULTLINE_REDIRECT(char*, __realpath_chk, (PathName path, char* to, size_t size), path, to, size)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace faultline::dropin
