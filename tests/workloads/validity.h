// Which operations the manual says are refused for what they ask.
#ifndef FAULTLINE_TESTS_WORKLOADS_VALIDITY_H_
#define FAULTLINE_TESTS_WORKLOADS_VALIDITY_H_

#include <cstddef>

#include "tests/workloads/history.h"
#include "tests/workloads/workload.h"
#include "transport/lanes.h"

namespace faultline::workloads {

struct Circumstances {
  const DataPathOptions* own = nullptr;
  // The same as `own` if the operation names no peer, or self().
  const DataPathOptions* peer = nullptr;
  bool to_self = false;
  bool gather = false;
  size_t inject_limit = 0;
  // Of a one-sided operation.
  const RegionSpec* target = nullptr;
};

Validity ValidityOf(const Operation& op, const Circumstances& around);

// Whether a send travels without waiting for its receive.
bool IsEager(const Operation& op, const Circumstances& around);

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_VALIDITY_H_
