// The vDSO reads the real clock with no system call, and so unseen.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_VDSO_H_
#define FAULTLINE_VERBS_SIM_PROCESS_VDSO_H_

#include <string>

#include "absl/status/status.h"
#include "verbs_sim/process/real_thread.h"

namespace faultline::sim {

// Differs for each program that a process has run, and is the same in a fork.
std::string ImageOf(const RealThread& thread);

// Makes each function of the vDSO in the thread's process a system call. Unlike
// a preloaded library, that reaches static programs and the C library's own
// calls.
absl::Status RedirectVdso(const RealThread& thread);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_VDSO_H_
