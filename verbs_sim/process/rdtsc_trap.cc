#include "verbs_sim/process/rdtsc_trap.h"

#include <sys/prctl.h>

#include <csignal>

namespace faultline::sim {
namespace {

struct sigaction earlier_action;

// The instruction runs again, and any other fault then goes where it would
// have.
void Untrap(int /*signal*/) {
  prctl(PR_SET_TSC, PR_TSC_ENABLE);
  sigaction(SIGSEGV, &earlier_action, nullptr);
}

}  // namespace

MatchingRdtscTrap::MatchingRdtscTrap() {
  struct sigaction action = {};
  action.sa_handler = Untrap;
  action.sa_flags = SA_ONSTACK;
  sigaction(SIGSEGV, &action, &earlier_action);
  prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
}

MatchingRdtscTrap::~MatchingRdtscTrap() { Untrap(0); }

}  // namespace faultline::sim
