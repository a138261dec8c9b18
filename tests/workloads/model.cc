#include "tests/workloads/model.h"

#include "tests/workloads/checks.h"

namespace faultline::workloads {

absl::string_view NameOf(Promise promise) {
  constexpr absl::string_view kNames[] = {
      "promise 1 (done means delivered)",
      "promise 2 (no silent gap)",
      "promise 3 (Flush covers everything injected)",
      "promise 4 (OK from Revoke or Deregister is true)",
      "promise 5 (an old connection reaches no memory)",
      "promise 7 (every operation gets its result)",
      "promise 8 (peers are isolated)",
      "invariant 1 (with no fault, it is done)",
      "invariant 2 and promise 6 (the right bytes, once, in order)",
      "invariant 3 (a released buffer is out of reach)",
      "invariants 5 and 7 (teardown ends, and all is reclaimed)",
      "the public headers",
  };
  return kNames[static_cast<int>(promise)];
}

std::vector<Violation> Check(const Workload& workload, const History& history) {
  const Facts facts(workload, history);
  const Causes causes(facts);
  Violations found;
  CheckMatching(facts, found);
  CheckMemory(facts, found);
  CheckAtomics(facts, found);
  CheckDelivery(facts, found);
  CheckResults(facts, found);
  CheckBounds(facts, found);
  CheckFailures(facts, causes, found);
  CheckProgress(facts, causes, found);
  CheckNothingHangs(facts, causes, found);
  return found;
}

bool IsComplete(const Workload& workload, const History& history) {
  const Facts facts(workload, history);
  Violations found;
  CheckDelivery(facts, found);
  CheckNothingHangs(facts, Causes(facts), found);
  return found.empty();
}

}  // namespace faultline::workloads
