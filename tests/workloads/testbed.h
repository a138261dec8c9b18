// The machines that a workload runs on: simulated hosts, or threads on a NIC.
#ifndef FAULTLINE_TESTS_WORKLOADS_TESTBED_H_
#define FAULTLINE_TESTS_WORKLOADS_TESTBED_H_

#include <cstddef>
#include <string>

#include "absl/time/time.h"
#include "tests/workloads/history.h"
#include "tests/workloads/workload.h"
#include "transport/platform/backend.h"

namespace faultline::workloads {

struct RegionMemory {
  // What the NIC is given, and where the CPU finds the same bytes.
  char* address = nullptr;
  char* contents = nullptr;
  int dmabuf_fd = -1;
};

// Only one host may run at a time. Another gets its turn when that one waits,
// or calls a verb.
class Testbed {
 public:
  virtual ~Testbed() = default;

  virtual Backend backend(int host) = 0;
  // With port 0.
  virtual std::string ListenAddress(int host) = 0;
  // On host 0, with a port that is free.
  virtual std::string GroupAddress() = 0;
  // Longer than any pause in work that is under way.
  virtual absl::Duration QuietTime() = 0;

  // The rest is for simulated NICs, and a workload for a real one needs none.

  // Lasts as long as the testbed.
  virtual RegionMemory AllocateDeviceMemory(size_t /*size*/) { return {}; }
  virtual void Inflict(int /*host*/, int /*peer*/, const Step& /*fault*/) {}
  virtual void StopFaults() {}
  virtual Disturbance DisturbanceOf(int /*host*/) { return {}; }
  // How a request that is posted could still touch the bytes; empty if none.
  virtual std::string PostedReach(int /*host*/, const void* /*address*/,
                                  size_t /*size*/) {
    return {};
  }
  // The same for a peer that has a key.
  virtual std::string RemoteReach(int /*host*/, const void* /*address*/,
                                  size_t /*size*/) {
    return {};
  }
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_TESTBED_H_
