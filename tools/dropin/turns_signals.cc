// Keeps our handlers of a few signals in front of the program's, and keeps
// those signals from being blocked.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>

#include "tools/dropin/turns.h"
#include "tools/dropin/view.h"
#include "verbs_sim/remote/hypercall.h"

// The C library's own, which no sanitizer stands in front of.
extern "C" int libc_sigaction(int signal, const struct sigaction* action,
                              struct sigaction* old) __asm__("__sigaction");
// Not by dlsym, which calls a sanitizer's malloc when it finds nothing.
extern "C" [[gnu::weak]] void start_asan() __asm__("__asan_init");
extern "C" [[gnu::weak]] void start_tsan() __asm__("__tsan_init");

#ifdef __x86_64__
namespace faultline::dropin {
namespace {

using sim::remote::Hypercall;
using sim::remote::HypercallOp;
using sim::remote::kSpinSignal;
using Action = struct sigaction;

// The first three are how we work. The rest only announce a crash.
constexpr std::array kSignals = {SIGSEGV, SIGTRAP, kSpinSignal,
                                 SIGBUS,  SIGILL,  SIGFPE};
constexpr size_t kNeverBlocked = 3;

constinit std::array<Action, kSignals.size()> programs_actions = {};
constinit pid_t owner = 0;  // Of those; a vfork's child must not change them.

// Null for a signal that is not ours.
Action* ProgramsAction(int signal) {
  const auto* found = std::ranges::find(kSignals, signal);
  return owner == 0 || found == kSignals.end()
             ? nullptr
             : &programs_actions[found - kSignals.begin()];
}

sigset_t Unblocking(sigset_t mask) {
  for (size_t i = 0; i < kNeverBlocked; ++i) sigdelset(&mask, kSignals[i]);
  return mask;
}

void Handle(int signal, siginfo_t* info, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  if ((signal == SIGSEGV && TakeRdtsc(*info, registers)) ||
      (signal == SIGTRAP && TakeSingleStep(*info, registers)) ||
      (signal == kSpinSignal && TakeSpinProbe(*info, registers))) {
    return;
  }
  const Action action = *ProgramsAction(signal);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
    if ((action.sa_flags & SA_RESETHAND) != 0) *ProgramsAction(signal) = {};
    action.sa_sigaction(signal, info, context);
  } else if (signal != kSpinSignal &&
             (action.sa_handler == SIG_DFL || info->si_code > 0)) {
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
  sigaddset(&ours.sa_mask, kSpinSignal);
  // The program's handler may read the clock, too.
  ours.sa_flags =
      SA_SIGINFO | SA_RESTART | SA_NODEFER | (programs.sa_flags & SA_ONSTACK);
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

__attribute__((constructor)) static void StartTurns() {
  // A sanitizer would otherwise start after us, and replace our handlers.
  if (start_asan != nullptr) start_asan();
  if (start_tsan != nullptr) start_tsan();
  sigset_t ours = {};
  for (size_t i = 0; i < kSignals.size(); ++i) {
    libc_sigaction(kSignals[i], nullptr, &programs_actions[i]);
    Install(kSignals[i], programs_actions[i]);
    if (i < kNeverBlocked) sigaddset(&ours, kSignals[i]);
  }
  owner = getpid();
  pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
  // This also looks up those that are called after a fork, or in a handler.
  FAULTLINE_NEXT(sigprocmask)(SIG_UNBLOCK, &ours, nullptr);
  NextFunction(next_pthread_sigmask, "pthread_sigmask");
  NextFunction(next_sigaction, "sigaction");
  NextFunction(next_signal, "signal");
  TrapRdtsc(true);
  Hypercall(HypercallOp::kHello, {reinterpret_cast<uint64_t>(&environ)});
}

}  // namespace faultline::dropin
#endif
