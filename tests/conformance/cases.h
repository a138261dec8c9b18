// The conformance suite's cases, and where providers are known to differ.
#ifndef FAULTLINE_TESTS_CONFORMANCE_CASES_H_
#define FAULTLINE_TESTS_CONFORMANCE_CASES_H_

#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tests/conformance/rig.h"

namespace faultline::conformance {

struct Case {
  const char* name;
  absl::string_view expected;  // The rig's notes, by the specification.
  void (*run)(Rig& rig);
};

std::vector<Case>& AllCases();

enum Provider : unsigned {
  kStrictProfile = 1,
  kRxeProfile = 2,
  kMlx5Profile = 4,
  kSoftRoce = 8,  // The real one, on Linux 6.1.
  kOtherHardware = 16,
};

struct Difference {
  absl::string_view name;  // Of the case.
  unsigned providers;
  absl::string_view observed;
  absl::string_view source;
};

absl::Span<const Difference> AllDifferences();

}  // namespace faultline::conformance

#define CONFORMANCE_CASE(Name, expected)                      \
  void Name(Rig& rig);                                        \
  [[maybe_unused]] const bool k##Name##Registered =           \
      (AllCases().push_back({#Name, expected, &Name}), true); \
  void Name(Rig& rig)

#endif  // FAULTLINE_TESTS_CONFORMANCE_CASES_H_
