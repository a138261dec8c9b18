// The time and the chance that a program gets from the processor itself, and
// the step after it has started a thread.
#include <alloca.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "tools/dropin/turns.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/hypercall.h"

#ifdef __x86_64__
namespace faultline::dropin {

using sim::remote::Hypercall;
using sim::remote::HypercallOp;

void TrapRdtsc(bool trap) {
  const int saved = errno;
  syscall(SYS_prctl, PR_SET_TSC, trap ? PR_TSC_SIGSEGV : PR_TSC_ENABLE);
  errno = saved;
}

bool TakeRdtsc(const siginfo_t& signal, mcontext_t& registers) {
  if (signal.si_code != SI_KERNEL) return false;
  greg_t* const values = registers.gregs;
  const auto* code = std::bit_cast<const uint8_t*>(values[REG_RIP]);
  // An address that is not canonical cannot even be read.
  if (values[REG_RIP] >> 47 != 0 || code[0] != 0x0f) return false;
  const bool with_cpu = code[1] == 0x01 && code[2] == 0xf9;
  if (code[1] != 0x31 && !with_cpu) return false;
  const int64_t cycles = Hypercall(HypercallOp::kRdtsc);
  values[REG_RAX] = cycles & UINT32_MAX;
  values[REG_RDX] = cycles >> 32;
  if (with_cpu) values[REG_RCX] = 0;
  values[REG_RIP] += with_cpu ? 3 : 2;
  return true;
}

// The trap outlasts an exec, and the dynamic linker reads the counter before we
// can have a handler. So it is off while a program is started.
#define FAULTLINE_UNTRAPPED(Result, name, parameters, ...)   \
  FAULTLINE_INTERPOSE(Result, name, parameters) {            \
    TrapRdtsc(false);                                        \
    Result const result = FAULTLINE_NEXT(name)(__VA_ARGS__); \
    TrapRdtsc(true);                                         \
    return result;                                           \
  }

using Words = char* const*;
using Stream = FILE*;
// clang-format off
FAULTLINE_UNTRAPPED(int, execv, (const char* path, Words words), path, words)
FAULTLINE_UNTRAPPED(int, execvp, (const char* path, Words words), path, words)
FAULTLINE_UNTRAPPED(int, execve, (const char* path, Words words, Words with), path, words, with)
FAULTLINE_UNTRAPPED(int, execvpe, (const char* path, Words words, Words with), path, words, with)
FAULTLINE_UNTRAPPED(int, fexecve, (int file, Words words, Words with), file, words, with)
FAULTLINE_UNTRAPPED(int, execveat, (int at, const char* path, Words words, Words with, int flags), at, path, words, with, flags)
FAULTLINE_UNTRAPPED(int, posix_spawn, (pid_t* pid, const char* path, void* files, void* how, Words words, Words with), pid, path, files, how, words, with)
FAULTLINE_UNTRAPPED(int, posix_spawnp, (pid_t* pid, const char* path, void* files, void* how, Words words, Words with), pid, path, files, how, words, with)
FAULTLINE_UNTRAPPED(int, system, (const char* command), command)
FAULTLINE_UNTRAPPED(Stream, popen, (const char* command, const char* mode), command, mode)
// clang-format on

namespace {

// For the forms of exec that list their words, and perhaps an environment.
int ExecList(decltype(&view_execve) exec, const char* path, char* first,
             va_list rest, bool has_environment) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  for (char* word = first; word != nullptr; word = va_arg(counted, char*))
    ++count;
  va_end(counted);
  auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = first;
  for (size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return exec(path, words, has_environment ? va_arg(rest, Words) : environ);
}

}  // namespace

#define FAULTLINE_LISTED(name, exec, has_environment)                      \
  extern "C" int view_##name(const char* path, char* first,                \
                             ...) __asm__(#name);                          \
  int view_##name(const char* path, char* first, ...) {                    \
    va_list rest;                                                          \
    va_start(rest, first);                                                 \
    const int result = ExecList(exec, path, first, rest, has_environment); \
    va_end(rest);                                                          \
    return result;                                                         \
  }
FAULTLINE_LISTED(execl, view_execve, false)
FAULTLINE_LISTED(execle, view_execve, true)
FAULTLINE_LISTED(execlp, view_execvpe, false)

FAULTLINE_INTERPOSE(int, pthread_create,
                    (pthread_t * thread, void* how, void* body,
                     void* argument)) {
  const int result =
      FAULTLINE_NEXT(pthread_create)(thread, how, body, argument);
  if (result == 0) Hypercall(HypercallOp::kAfter, "clone");
  return result;
}

// std::random_device's, which would use rdseed or rdrand.
unsigned RandomDeviceValue() __asm__("_ZNSt13random_device9_M_getvalEv");
unsigned RandomDeviceValue() {
  unsigned value = 0;
  syscall(SYS_getrandom, &value, sizeof(value), 0);
  return value;
}

__attribute__((constructor)) static void FindExecs() {
  // After a fork, dlsym is not safe.
  NextFunction(next_execv, "execv");
  NextFunction(next_execvp, "execvp");
  NextFunction(next_execve, "execve");
  NextFunction(next_execvpe, "execvpe");
}

}  // namespace faultline::dropin
#endif
