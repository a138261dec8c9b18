// rdtsc traps in the threads of a deterministic run. Switching between a thread
// in which it does and one in which it does not writes a control register, and
// in a virtual machine that more than doubles the cost of a turn.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_RDTSC_TRAP_H_
#define FAULTLINE_VERBS_SIM_PROCESS_RDTSC_TRAP_H_

namespace faultline::sim {

// While it lives, rdtsc traps in this thread too, until something uses it.
class MatchingRdtscTrap {
 public:
  MatchingRdtscTrap();
  MatchingRdtscTrap(const MatchingRdtscTrap&) = delete;
  MatchingRdtscTrap& operator=(const MatchingRdtscTrap&) = delete;
  ~MatchingRdtscTrap();
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_RDTSC_TRAP_H_
