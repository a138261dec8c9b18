// The signals by which a deterministic run works.
#include <unistd.h>

#include <cstdint>

#include "tools/dropin/signals.h"
#include "tools/dropin/turns.h"
#include "verbs_sim/remote/hypercall.h"

namespace faultline::dropin {

using sim::remote::kSpinSignal;

#ifdef __x86_64__
bool IsWorkingSignal(int signal) {
  return signal == SIGSEGV || signal == SIGTRAP || signal == kSpinSignal;
}

bool TakeWorkingSignal(int signal, const siginfo_t& info,
                       mcontext_t& registers) {
  return (signal == SIGSEGV && TakeRdtsc(info, registers)) ||
         (signal == SIGTRAP && TakeSingleStep(info, registers)) ||
         (signal == kSpinSignal && TakeSpinProbe(info, registers));
}

void OnHandlersReady() {
  TrapRdtsc(true);
  sim::remote::Hypercall(sim::remote::HypercallOp::kHello,
                         {reinterpret_cast<uint64_t>(&environ),
                          reinterpret_cast<uint64_t>(&time_lease)});
}
#else
// No run on another processor is deterministic.
bool IsWorkingSignal(int /*signal*/) { return false; }
bool TakeWorkingSignal(int, const siginfo_t&, mcontext_t&) { return false; }
void OnHandlersReady() {}
#endif

}  // namespace faultline::dropin
