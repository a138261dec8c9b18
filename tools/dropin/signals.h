// Every process of a run has our handlers of a few signals in front of its own.
// They tell the runner where it crashed, whatever its own handlers then do. The
// library that holds them is libfaultline_turns.so in a deterministic run, and
// otherwise libfaultline_crashes.so. Both need nothing but the C library.
#ifndef FAULTLINE_TOOLS_DROPIN_SIGNALS_H_
#define FAULTLINE_TOOLS_DROPIN_SIGNALS_H_

#include <ucontext.h>

#include <csignal>

namespace faultline::dropin {

// ---- What differs between the two libraries.

// Whether the library works by this signal, so that it must never be blocked.
bool IsWorkingSignal(int signal);
// False if the signal is the program's own.
bool TakeWorkingSignal(int signal, const siginfo_t& info,
                       mcontext_t& registers);
// The handlers are in place.
void OnHandlersReady();

// ---- crash_notices.cc

// Call first. That may be before the C library has set `environ`.
void PrepareCrashNotices(char** environment);
// Calls the program's handler of a fault. If the process ends before that is
// over, it has crashed where the fault was.
void RunFaultHandler(const struct sigaction& action, int signal,
                     siginfo_t* info, void* context);
// The process is about to die from this fault.
void NoteFatalSignal(int signal);

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_SIGNALS_H_
