// Keeps our handlers in front of the program's, and keeps the signals that we
// work by from being blocked.
#include "tools/dropin/signals.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>

#include "tools/dropin/view.h"
#include "verbs_sim/remote/hypercall.h"

// The C library's own, which no sanitizer stands in front of.
extern "C" int libc_sigaction(int signal, const struct sigaction* action,
                              struct sigaction* old) __asm__("__sigaction");
// Not by dlsym, which calls a sanitizer's malloc when it finds nothing.
extern "C" [[gnu::weak]] void start_asan() __asm__("__asan_init");
extern "C" [[gnu::weak]] void start_tsan() __asm__("__tsan_init");

namespace faultline::dropin {
namespace {

using sim::remote::Hypercall;
using sim::remote::HypercallOp;
using sim::remote::kSpinSignal;
using Action = struct sigaction;

// All but the last are faults. That one is ours only if we work by it.
constexpr std::array kSignals = {SIGSEGV, SIGBUS,  SIGILL,     SIGFPE,
                                 SIGABRT, SIGTRAP, kSpinSignal};

// For a main thread that has overflowed its own.
alignas(16) constinit std::array<std::byte, 256 << 10> spare_stack = {};

bool IsOurs(int signal) {
  return signal != kSpinSignal || IsWorkingSignal(signal);
}

bool HasHandler(const Action& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

constinit std::array<Action, kSignals.size()> programs_actions = {};
constinit pid_t owner = 0;  // Of those; a vfork's child must not change them.

// Null for a signal that is not ours.
Action* ProgramsAction(int signal) {
  const auto* found = std::ranges::find(kSignals, signal);
  return owner == 0 || found == kSignals.end() || !IsOurs(signal)
             ? nullptr
             : &programs_actions[found - kSignals.begin()];
}

sigset_t Unblocking(sigset_t mask) {
  for (const int signal : kSignals) {
    if (IsWorkingSignal(signal)) sigdelset(&mask, signal);
  }
  return mask;
}

void Handle(int signal, siginfo_t* info, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (TakeWorkingSignal(signal, *info, registers)) return;
  const Action action = *ProgramsAction(signal);
  if (HasHandler(action)) {
    if ((action.sa_flags & SA_RESETHAND) != 0) *ProgramsAction(signal) = {};
    if (signal == kSpinSignal)
      return action.sa_sigaction(signal, info, context);
    RunFaultHandler(action, signal, info, context);
  } else if (signal != kSpinSignal &&
             (action.sa_handler == SIG_DFL || info->si_code > 0)) {
    NoteFatalSignal(signal);
    Hypercall(HypercallOp::kFatal, {static_cast<uint64_t>(signal)});
    const Action fatal = {};
    libc_sigaction(signal, &fatal, nullptr);
    // A fault comes again by itself, where a core dump should show it.
    if (info->si_code <= 0 || signal == SIGTRAP) raise(signal);
  }
}

void Install(int signal, const Action& programs) {
  Action ours = {};
  ours.sa_sigaction = Handle;
  ours.sa_mask = Unblocking(programs.sa_mask);
  if (IsWorkingSignal(kSpinSignal)) sigaddset(&ours.sa_mask, kSpinSignal);
  ours.sa_flags =
      SA_SIGINFO | SA_RESTART | (programs.sa_flags & (SA_ONSTACK | SA_NODEFER));
  if (signal == SIGSEGV && !HasHandler(programs)) ours.sa_flags |= SA_ONSTACK;
  // The program's handler may read the clock, too.
  if (IsWorkingSignal(signal) || !HasHandler(programs))
    ours.sa_flags |= SA_NODEFER;
  libc_sigaction(signal, &ours, nullptr);
}

}  // namespace

FAULTLINE_INTERPOSE(int, sigaction,
                    (int signal, const Action* action, Action* old)) {
  Action wanted = action == nullptr ? Action{} : *action;
  Action* const programs = ProgramsAction(signal);
  if (programs == nullptr) {
    wanted.sa_mask = Unblocking(wanted.sa_mask);
    return FAULTLINE_NEXT(sigaction)(
        signal, action == nullptr ? nullptr : &wanted, old);
  }
  if (old != nullptr) *old = *programs;
  if (action != nullptr && getpid() == owner) {
    Install(signal, *programs = wanted);
  }
  return 0;
}

FAULTLINE_INTERPOSE(sighandler_t, signal, (int signal, sighandler_t handler)) {
  if (ProgramsAction(signal) == nullptr) {
    return FAULTLINE_NEXT(signal)(signal, handler);
  }
  Action action = {};
  action.sa_handler = handler;
  view_sigaction(signal, &action, &action);
  return action.sa_handler;
}

#define FAULTLINE_MASK(name)                                               \
  FAULTLINE_INTERPOSE(int, name,                                           \
                      (int how, const sigset_t* mask, sigset_t* old)) {    \
    if (mask == nullptr) return FAULTLINE_NEXT(name)(how, mask, old);      \
    const sigset_t allowed = Unblocking(*mask);                            \
    return FAULTLINE_NEXT(name)(how, how == SIG_UNBLOCK ? mask : &allowed, \
                                old);                                      \
  }
FAULTLINE_MASK(sigprocmask)
FAULTLINE_MASK(pthread_sigmask)

__attribute__((constructor)) static void StartHandlers(int /*argc*/,
                                                       char** /*argv*/,
                                                       char** environment) {
  // A sanitizer would otherwise start after us, and replace our handlers.
  if (start_asan != nullptr) start_asan();
  if (start_tsan != nullptr) start_tsan();
  PrepareCrashNotices(environment);
  stack_t stack = {};
  if (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
    stack = {.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
    sigaltstack(&stack, nullptr);
  }
  sigset_t ours = {};
  for (size_t i = 0; i < kSignals.size(); ++i) {
    if (!IsOurs(kSignals[i])) continue;
    libc_sigaction(kSignals[i], nullptr, &programs_actions[i]);
    Install(kSignals[i], programs_actions[i]);
    if (IsWorkingSignal(kSignals[i])) sigaddset(&ours, kSignals[i]);
  }
  owner = getpid();
  pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
  // This also looks up those that are called after a fork, or in a handler.
  FAULTLINE_NEXT(sigprocmask)(SIG_UNBLOCK, &ours, nullptr);
  NextFunction(next_pthread_sigmask, "pthread_sigmask");
  NextFunction(next_sigaction, "sigaction");
  NextFunction(next_signal, "signal");
  OnHandlersReady();
}

}  // namespace faultline::dropin
