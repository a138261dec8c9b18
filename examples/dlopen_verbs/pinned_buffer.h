// Registers memory through a table of its own, filled by dlopen, as libraries
// do that must also start on hosts with no RDMA. It knows nothing of Faultline.
#ifndef FAULTLINE_EXAMPLES_DLOPEN_VERBS_PINNED_BUFFER_H_
#define FAULTLINE_EXAMPLES_DLOPEN_VERBS_PINNED_BUFFER_H_

#include <infiniband/verbs.h>

#include <array>

class PinnedBuffer {
 public:
  // Whether or not this succeeds, call Unpin until that does.
  bool Pin();
  bool Unpin();

 private:
  std::array<char, 4096> bytes_ = {};
  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_mr* mr_ = nullptr;
};

#endif  // FAULTLINE_EXAMPLES_DLOPEN_VERBS_PINNED_BUFFER_H_
