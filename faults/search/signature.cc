#include "faults/search/signature.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {
namespace {

// "client/qp2" becomes "qp", and "12us" nothing.
absl::string_view StemOf(absl::string_view word) {
  word.remove_prefix(word.rfind('/') + 1);
  return word.substr(0, word.find_first_of("0123456789"));
}

// One forgotten object keeps alive all that it holds, so only the outermost
// tells one leak from another.
absl::string_view OutermostLeak(absl::Span<const sim::Finding> findings) {
  static constexpr absl::string_view kHoldersFirst[] = {
      "qp", "ah", "mw", "srq", "mr", "cq", "channel", "pd"};
  for (const absl::string_view type : kHoldersFirst) {
    for (const sim::Finding& finding : findings) {
      if (StemOf(finding.object) == type) return type;
    }
  }
  return StemOf(findings.front().object);
}

// "store.cc:12" if `line` starts with such a place; otherwise empty.
absl::string_view SourcePlaceOf(absl::string_view line) {
  const absl::string_view place = line.substr(0, line.find(": "));
  const size_t colon = place.rfind(':');
  const bool is_place = colon != place.npos && colon + 1 < place.size() &&
                        absl::ascii_isdigit(place[colon + 1]) &&
                        place.find(' ') == place.npos;
  return is_place ? place : absl::string_view();
}

}  // namespace

std::string SignatureOf(absl::Span<const sim::Finding> findings) {
  if (findings.empty()) return "";
  const sim::Finding& first = findings.front();
  std::string signature(sim::FindingKindName(first.kind));
  if (first.kind == sim::FindingKind::kLeak) {
    return absl::StrCat(signature, " ", OutermostLeak(findings));
  }
  size_t end = first.message.find('\n');
  // A hang goes on to say who waits for what.
  if (first.kind == sim::FindingKind::kHang && end != std::string::npos) {
    end = first.message.find('\n', end + 1);
  }
  const absl::string_view line =
      absl::string_view(first.message).substr(0, end);
  if (const absl::string_view place = SourcePlaceOf(line); !place.empty()) {
    return absl::StrCat(signature, " ", place);
  }
  for (const absl::string_view word : absl::StrSplit(line, ' ')) {
    if (word != first.host) absl::StrAppend(&signature, " ", StemOf(word));
  }
  return signature;
}

}  // namespace faultline::faults
