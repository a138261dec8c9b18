// One host's regions: registers and revokes them, publishes their keys, and
// lends buffers from them.
#ifndef FAULTLINE_TESTS_WORKLOADS_REGIONS_H_
#define FAULTLINE_TESTS_WORKLOADS_REGIONS_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "tests/workloads/lease.h"
#include "tests/workloads/stage.h"
#include "transport/transport.h"

namespace faultline::workloads {

class Regions {
 public:
  Regions(Stage& stage, int host);

  // A `slot` is an index of HostSpec::regions.
  void Register(int slot);
  void TakeKey(int slot);
  // Revokes or deregisters. Calls `then` in the callback that says OK.
  const Call& End(Action action, int slot, std::function<void()> then);
  // Destroys every Region.
  void Drop();

  // Plain memory if `slot` is kNone, or has no region or no room.
  Lease Lend(int slot, size_t size);
  // Nothing if its region has been deregistered since.
  std::optional<Buffer> View(const Lease& lease, size_t offset,
                             size_t size) const;

 private:
  struct Slot {
    Region region;
    int index = kNone;
    size_t lent = 0;
  };

  Stage& stage_;
  const int host_;
  std::vector<Slot> slots_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_REGIONS_H_
