// When two runs have failed the same way.
#ifndef FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
#define FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_

#include <string>

#include "absl/types/span.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

// What the first of `findings` is, without what one bug varies from run to run:
// hosts, object numbers, times and values. Empty if there are none.
std::string SignatureOf(absl::Span<const sim::Finding> findings);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
