// In real time, the handlers only watch for crashes.
#include "tools/dropin/signals.h"

namespace faultline::dropin {

bool IsWorkingSignal(int /*signal*/) { return false; }

bool TakeWorkingSignal(int /*signal*/, const siginfo_t& /*info*/,
                       mcontext_t& /*registers*/) {
  return false;
}

void OnHandlersReady() {}

}  // namespace faultline::dropin
