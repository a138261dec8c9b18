// Tells the runner of a crash, and of its stack, from inside a signal handler.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "stacks/unwind.h"
#include "tools/dropin/reports.h"
#include "tools/dropin/signals.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::dropin {
namespace {

constinit std::array<char, PATH_MAX> run_directory = {};
constinit std::atomic<pid_t> noted_by = 0;  // A child of a fork has its own.

struct CaughtFault {
  int signal = 0;
  stacks::ProgramCounters stack;
};
// The latest that this thread's own handler was given, unless that was nested.
constinit thread_local CaughtFault handled
    __attribute__((tls_model("initial-exec")));
// The stack may be so damaged that reading it faults again.
constinit thread_local bool unwinding
    __attribute__((tls_model("initial-exec"))) = false;

// Whether the thread is inside RunFaultHandler, further out than its caller.
bool ReadStack(stacks::ProgramCounters& stack, int own_frames) {
  unwinding = true;
  stacks::Unwind(stack);
  unwinding = false;
  return std::count_if(
             &stack.at[0], &stack.at[0] + stack.count, [](uintptr_t at) {
               return _Unwind_FindEnclosingFunction(std::bit_cast<void*>(at)) ==
                      reinterpret_cast<void*>(&RunFaultHandler);
             }) > own_frames;
}

// With the system's own calls, which no other library stands in front of.
void WriteFile(const char* path, int flags, const void* bytes, size_t size) {
  const long file =
      syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CLOEXEC | flags, 0600);
  if (file < 0) return;
  syscall(SYS_write, file, bytes, size);
  syscall(SYS_close, file);
}

// A handler's stack may be small, so these are not on it.
constinit std::array<char, PATH_MAX + 64> path = {};
constinit stacks::AddressText addresses = {};

void WriteStack(const CaughtFault& fault) {
  std::snprintf(path.data(), path.size(), "%s/%s%d.%d", run_directory.data(),
                kCrashFilePrefix, getpid(), fault.signal);
  WriteFile(path.data(), O_CREAT | O_TRUNC, addresses.data(),
            stacks::WriteAddresses(fault.stack, 0, addresses));
}

void NoteCrash(const CaughtFault& fault) {
  if (run_directory[0] == 0 || noted_by.exchange(getpid()) == getpid()) return;
  WriteStack(fault);
  Notice notice = {Notice::kCrashed, getpid(), fault.signal, {}};
  std::strncpy(notice.writer.data(), program_invocation_short_name,
               notice.writer.size() - 1);
  std::snprintf(path.data(), path.size(), "%s/%s", run_directory.data(),
                kNoticeFile);
  WriteFile(path.data(), O_APPEND, &notice, sizeof(notice));
}

// A handler that has left by longjmp is no longer on the stack.
__attribute__((destructor)) void NoteExitFromHandler() {
  stacks::ProgramCounters stack;
  if (handled.signal != 0 && ReadStack(stack, 0)) NoteCrash(handled);
}

}  // namespace

void PrepareCrashNotices(char** environment) {
  const size_t length = std::strlen(sim::remote::kRunVariable);
  for (char** entry = environment; entry != nullptr && *entry != nullptr;
       ++entry) {
    if (std::strncmp(*entry, sim::remote::kRunVariable, length) == 0 &&
        (*entry)[length] == '=') {
      std::strncpy(run_directory.data(), *entry + length + 1,
                   run_directory.size() - 1);
    }
  }
}

[[gnu::noinline]] void RunFaultHandler(const struct sigaction& action,
                                       int signal, siginfo_t* info,
                                       void* context) {
  const int saved_errno = errno;
  CaughtFault fault = {signal};
  const bool nested = unwinding || ReadStack(fault.stack, 1);
  if (!nested) handled = fault;
  errno = saved_errno;
  action.sa_sigaction(signal, info, context);
  if (nested) return;
  handled.signal = 0;
  // abort() goes on to end the process by a signal that we do not see.
  if (signal == SIGABRT && run_directory[0] != 0) WriteStack(fault);
}

void NoteFatalSignal(int signal) {
  static constinit thread_local CaughtFault fault
      __attribute__((tls_model("initial-exec")));
  if (unwinding)
    return NoteCrash(fault.signal != 0 ? fault : CaughtFault{signal});
  fault.signal = signal;
  const bool nested = ReadStack(fault.stack, 0) && handled.signal != 0;
  NoteCrash(nested ? handled : fault);
}

FAULTLINE_INTERPOSE(void, _exit, (int status)) {
  NoteExitFromHandler();
  // A sanitizer's own sets the status.
  if (next__exit != nullptr) FAULTLINE_NEXT(_exit)(status);
  syscall(SYS_exit_group, status);
}

FAULTLINE_INTERPOSE(void, _Exit, (int status)) {
  NoteExitFromHandler();
  syscall(SYS_exit_group, status);
}

FAULTLINE_INTERPOSE(void, quick_exit, (int status)) {
  NoteExitFromHandler();
  FAULTLINE_NEXT(quick_exit)(status);
}

// After a fork or in a handler, dlsym is not safe.
__attribute__((constructor)) static void FindExit() {
  NextFunction(next__exit, "_exit");
}

}  // namespace faultline::dropin
