// When two runs have failed the same way.
#ifndef FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
#define FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "stacks/frame.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

// A key for the first of `findings`, made of the fields and frames that tell
// one bug from another (see finding.h). Empty if there are none.
std::string SignatureOf(absl::Span<const sim::Finding> findings);

// The part of one of a finding's stacks that counts.
struct KeyStack {
  std::vector<stacks::Frame> frames;
  bool by_line = true;  // If not, only by function.
};

// None are empty, and no two are alike.
std::vector<KeyStack> KeyStacksOf(const sim::Finding& finding);

// The first frame of the user's that the finding has, if any.
std::optional<stacks::Frame> PlaceOf(const sim::Finding& finding);

// If the first of `findings` is a leak, moves to the front the one that stands
// for them all.
void PutRootLeakFirst(std::vector<sim::Finding>& findings);

// The first line of text that is not ours, without what one bug may vary:
// "client/qp2" becomes "qp", and "12us" and `host` nothing.
std::string WordsThatStay(absl::string_view text, absl::string_view host);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SIGNATURE_H_
