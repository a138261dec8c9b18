// Whether a NIC could still touch some bytes of this process.
#ifndef FAULTLINE_VERBS_SIM_NIC_REACH_H_
#define FAULTLINE_VERBS_SIM_NIC_REACH_H_

#include <cstddef>
#include <string>

namespace faultline::sim {

// How a NIC could still touch some bytes. Each is empty, or says how in words.
struct Reach {
  // A posted request that can still run names them.
  std::string posted;
  // A live key offers them to the peer of a QP that still answers.
  std::string remote;

  bool any() const { return !posted.empty() || !remote.empty(); }
};

namespace nic {

struct HostKernel;

// Takes time in proportion to the host's objects.
Reach FindReach(const HostKernel& host, const void* address, size_t length);

}  // namespace nic

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_NIC_REACH_H_
