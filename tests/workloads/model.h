// The reference model: holds a run's history to docs/promises.md. It knows the
// transport only by its public headers and its manual.
#ifndef FAULTLINE_TESTS_WORKLOADS_MODEL_H_
#define FAULTLINE_TESTS_WORKLOADS_MODEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "tests/workloads/history.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

enum class Promise : uint8_t {
  kDoneIsDelivered,
  kNoSilentGap,
  kFlushCovers,
  kRevokeIsTrue,
  kNoLateAccess,
  kEveryResult,
  kIsolation,
  kDoneWithoutFaults,
  // An SRQ buffer that holds two messages breaks this one.
  kRightBytesInOrder,
  kBufferRelease,
  kRecovery,
  // What a public header says of a call.
  kInterface,
};

// "promise 1 (done means delivered)".
absl::string_view NameOf(Promise promise);

struct Violation {
  Promise promise;
  // The same words for each violation of its kind.
  std::string what;
  // The operations concerned.
  std::string where;
};

// For a run that has ended.
std::vector<Violation> Check(const Workload& workload, const History& history);

// Whether nothing is missing that must have come by History::drained.
bool IsComplete(const Workload& workload, const History& history);

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_MODEL_H_
