// Keeps the simulator from misleading LeakSanitizer and valgrind.
#ifndef FAULTLINE_VERBS_SIM_CHECKS_LEAK_CHECKERS_H_
#define FAULTLINE_VERBS_SIM_CHECKS_LEAK_CHECKERS_H_

#include <infiniband/verbs.h>

#include "verbs_sim/checks/sanitizers.h"
#include "verbs_sim/checks/valgrind_requests.h"

namespace faultline::sim {

inline bool LeaksAreChecked() {
  return __lsan_register_root_region != nullptr || valgrind::IsRunning();
}

// A destroyed object is kept so that a later use can be reported. What it
// points to in the program would then never count as leaked.
inline void ForgetUserMemory(ibv_mr& mr) { mr.addr = nullptr; }
inline void ForgetUserMemory(ibv_cq& cq) { cq.cq_context = nullptr; }
inline void ForgetUserMemory(ibv_srq& srq) { srq.srq_context = nullptr; }
inline void ForgetUserMemory(ibv_qp& qp) { qp.qp_context = nullptr; }

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_CHECKS_LEAK_CHECKERS_H_
