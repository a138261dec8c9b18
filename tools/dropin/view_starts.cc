// Lists the programs that a process starts, so that the runner can say why one
// did not reach the NIC. This runs after vfork, too.
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tools/dropin/reports.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::dropin {
namespace {

using Strings = char* const*;

std::array<char, PATH_MAX> started_path;

// Empty if `environment` has no variable `name`.
const char* ValueOf(Strings environment, const char* name) {
  const size_t length = std::strlen(name);
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (std::strncmp(entry, name, length) == 0 && entry[length] == '=') {
      return entry + length + 1;
    }
  }
  return "";
}

char MarkOf(Strings environment) {
  const auto holds = [&](const char* name, const char* part) {
    return std::strstr(ValueOf(environment, name), part) != nullptr;
  };
  const char* run = ValueOf(environment, sim::remote::kRunVariable);
  if (*run != '/') return kLostEnvironment;
  if (holds("LD_PRELOAD", kViewLibrary)) return kKeptEnvironment;
  return holds("LD_LIBRARY_PATH", run) ? kLostPreload : kLostEnvironment;
}

void NoteStart(const char* program, Strings environment) {
  if (program == nullptr) return;
  const int saved = errno;
  char mark = MarkOf(environment);
  std::array<char, PATH_MAX> folder;
  long length = 0;
  if (*program != '/' && std::strchr(program, '/') != nullptr) {
    length = syscall(SYS_getcwd, folder.data(), folder.size());
    if (length > 0) folder[length - 1] = '/';
  }
  const std::array<iovec, 3> entry = {
      iovec{&mark, 1},
      iovec{folder.data(), length > 0 ? static_cast<size_t>(length) : 0},
      iovec{const_cast<char*>(program), std::strlen(program) + 1}};
  const long file = syscall(SYS_openat, AT_FDCWD, started_path.data(),
                            O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file >= 0) {
    syscall(SYS_writev, file, entry.data(), entry.size());
    syscall(SYS_close, file);
  }
  errno = saved;
}

}  // namespace

#define FAULTLINE_START(name, environment, parameters, ...) \
  FAULTLINE_INTERPOSE(int, name, parameters) {              \
    NoteStart(path, environment);                           \
    return FAULTLINE_NEXT(name)(__VA_ARGS__);               \
  }

// clang-format off
FAULTLINE_START(execv, environ, (const char* path, Strings words), path, words)
FAULTLINE_START(execvp, environ, (const char* path, Strings words), path, words)
FAULTLINE_START(execve, with, (const char* path, Strings words, Strings with), path, words, with)
FAULTLINE_START(execvpe, with, (const char* path, Strings words, Strings with), path, words, with)
FAULTLINE_START(posix_spawn, with, (pid_t* pid, const char* path, void* files, void* how, Strings words, Strings with), pid, path, files, how, words, with)
FAULTLINE_START(posix_spawnp, with, (pid_t* pid, const char* path, void* files, void* how, Strings words, Strings with), pid, path, files, how, words, with)
// clang-format on

__attribute__((constructor)) static void StartListing() {
  if (const char* run = std::getenv(sim::remote::kRunVariable)) {
    std::snprintf(started_path.data(), started_path.size(), "%s/%s", run,
                  kStartedFile);
  }
  // Those that are called after a fork, when dlsym is not safe.
  NextFunction(next_execv, "execv");
  NextFunction(next_execvp, "execvp");
  NextFunction(next_execve, "execve");
  NextFunction(next_execvpe, "execvpe");
}

}  // namespace faultline::dropin
