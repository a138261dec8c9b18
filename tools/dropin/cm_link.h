// How the drop-in librdmacm reaches the runner and the process's plan, which
// the drop-in libibverbs holds.
#ifndef FAULTLINE_TOOLS_DROPIN_CM_LINK_H_
#define FAULTLINE_TOOLS_DROPIN_CM_LINK_H_

#include <infiniband/verbs.h>

#include "faults/plan/cm_names.h"
#include "verbs_sim/remote/cm_protocol.h"

namespace faultline::dropin {

// Any thread may call. Each int is 0 or an errno.
class CmLink {
 public:
  // What Enter returns for a call that must do nothing, and succeed.
  static constexpr int kIgnore = -1;

  // `descriptor`, if not null, gets the one that came with the answer, or -1.
  virtual int Ask(sim::remote::CmOp op, sim::remote::CmMessage& message,
                  int* descriptor) = 0;
  virtual int AwaitEvent(int fd) = 0;

  // Enter applies the plan to a call of the program. Leave says how a call that
  // the plan let through has ended.
  virtual int Enter(faults::CmCall call) = 0;
  virtual void Leave(faults::CmCall call, int error) = 0;

  // librdmacm keeps its contexts open for good; they are no leak.
  virtual void KeepOpen(ibv_context* context) = 0;

 protected:
  ~CmLink() = default;
};

// libibverbs exports only the real library's symbols. Of those, this private
// one is the real providers' way to the kernel, and they never own a device
// here. Called with no context, it stores the process's CmLink, or null outside
// a run.
inline constexpr const char* kCmLinkSymbol = "execute_ioctl";
using CmLinkFunction = int(ibv_context* context, CmLink** link);

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_CM_LINK_H_
