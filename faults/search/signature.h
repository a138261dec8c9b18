// When two runs have failed the same way.
#ifndef FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
#define FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_

#include <string>

#include "absl/types/span.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

// A key for the first of `findings`, made of the fields that tell one bug from
// another (see finding.h). Empty if there are none.
std::string SignatureOf(absl::Span<const sim::Finding> findings);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
