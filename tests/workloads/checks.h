// The parts of the model, a file for each.
#ifndef FAULTLINE_TESTS_WORKLOADS_CHECKS_H_
#define FAULTLINE_TESTS_WORKLOADS_CHECKS_H_

#include <vector>

#include "tests/workloads/causes.h"
#include "tests/workloads/facts.h"
#include "tests/workloads/model.h"

namespace faultline::workloads {

using Violations = std::vector<Violation>;

// One result for each operation and call, and the release of buffers.
void CheckResults(const Facts& facts, Violations& out);
// What receives and handlers got, and in which order.
void CheckMatching(const Facts& facts, Violations& out);
// That what was done has been received.
void CheckDelivery(const Facts& facts, Violations& out);
// What regions held, and which keys worked.
void CheckMemory(const Facts& facts, Violations& out);
// The values of atomics.
void CheckAtomics(const Facts& facts, Violations& out);
// Unread messages, and the log.
void CheckBounds(const Facts& facts, Violations& out);
// That nothing failed without a cause.
void CheckFailures(const Facts& facts, const Causes& causes, Violations& out);
// That nothing was held up without one.
void CheckProgress(const Facts& facts, const Causes& causes, Violations& out);
// That nothing was still waiting once every message had been asked for.
void CheckNothingHangs(const Facts& facts, const Causes& causes,
                       Violations& out);

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_CHECKS_H_
