// libfaultline_turns.so is preloaded into every process of a deterministic run.
// It brings to the supervisor what makes no system call: rdtsc, and a thread
// that spins on memory. Like the view, it needs nothing but the C library.
#ifndef FAULTLINE_TOOLS_DROPIN_TURNS_H_
#define FAULTLINE_TOOLS_DROPIN_TURNS_H_

#include <ucontext.h>

#include <csignal>

#include "verbs_sim/remote/time_lease.h"

namespace faultline::dropin {

extern sim::remote::TimeLease time_lease;

// For the handlers of kSpinSignal and SIGTRAP. False if the signal is the
// program's own.
bool TakeSpinProbe(const siginfo_t& signal, mcontext_t& registers);
bool TakeSingleStep(const siginfo_t& signal, mcontext_t& registers);

// For SIGSEGV; the same.
bool TakeRdtsc(const siginfo_t& signal, mcontext_t& registers);
// Whether rdtsc raises SIGSEGV in this thread and those that it starts.
void TrapRdtsc(bool trap);

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_TURNS_H_
