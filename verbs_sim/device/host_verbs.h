// The verbs table of one simulated process. Its methods are spread over the
// verbs_*.cc files.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_HOST_VERBS_H_
#define FAULTLINE_VERBS_SIM_DEVICE_HOST_VERBS_H_

#include <infiniband/verbs.h>

#include <vector>

#include "transport/verbs/verb_list.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/device/topology.h"

namespace faultline::sim::nic {

class HostVerbs final : public Verbs {
 public:
  explicit HostVerbs(Process& process) : process_(process) {}

#define FAULTLINE_OVERRIDE(Method, name, family, convention, Result, params, \
                           args)                                             \
  Result Method params override;
  FAULTLINE_VERB_LIST(FAULTLINE_OVERRIDE)
#undef FAULTLINE_OVERRIDE

  Process& process() const { return process_; }

 private:
  Process& process_;
  std::vector<std::vector<ibv_device*>> device_lists_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_HOST_VERBS_H_
