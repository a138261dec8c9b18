#include "faults/search/signature.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {
namespace {

// Text that is not ours has no fields. If it starts as "store.cc:12: ", that
// place stands for it. Otherwise its first line does, without what one bug may
// vary: "client/qp2" becomes "qp", and "12us" and the host nothing.
std::string KeyOfText(absl::string_view text, absl::string_view host) {
  const absl::string_view line = text.substr(0, text.find('\n'));
  const absl::string_view place = line.substr(0, line.find(": "));
  const size_t colon = place.rfind(':');
  if (colon != place.npos && colon + 1 < place.size() &&
      absl::ascii_isdigit(place[colon + 1]) && place.find(' ') == place.npos) {
    return std::string(place);
  }
  std::string key;
  for (absl::string_view word : absl::StrSplit(line, ' ', absl::SkipEmpty())) {
    if (word == host) continue;
    word.remove_prefix(word.rfind('/') + 1);
    absl::StrAppend(&key, " ",
                    word.substr(0, word.find_first_of("0123456789")));
  }
  return key;
}

// One forgotten object keeps alive all that it holds, so only the outermost
// tells one leak from another.
absl::string_view OutermostLeak(absl::Span<const sim::Finding> findings) {
  for (const char* kind :
       {"cm_id", "qp", "ah", "mw", "srq", "mr", "cq", "channel", "pd"}) {
    for (const sim::Finding& finding : findings) {
      if (finding.kind == sim::FindingKind::kLeak &&
          finding.object_kind == kind) {
        return kind;
      }
    }
  }
  return findings.front().object_kind;
}

// The other tasks mostly wait because the first one does.
std::string WaitsOfFirstTask(const sim::Finding& hang) {
  std::set<std::string> keys;
  for (const sim::TaskWait& wait : hang.waits) {
    if (wait.task != hang.waits.front().task) continue;
    keys.insert(absl::StrCat(
        static_cast<int>(wait.kind), wait.polls ? " polls " : " ",
        wait.kind == sim::WaitKind::kNamed ? KeyOfText(wait.what, hang.host)
                                           : wait.what));
  }
  return absl::StrJoin(keys, ",");
}

}  // namespace

std::string SignatureOf(absl::Span<const sim::Finding> findings) {
  if (findings.empty()) return "";
  const sim::Finding& first = findings.front();
  const absl::string_view kind = sim::FindingKindName(first.kind);
  if (first.kind == sim::FindingKind::kLeak && !first.object_kind.empty()) {
    return absl::StrCat(kind, "|", OutermostLeak(findings));
  }
  return absl::StrCat(
      kind, "|", first.check, "|", first.object_kind, "|", first.operation, "|",
      first.code, "|", first.location, "|",
      KeyOfText(first.check.empty() ? first.message : first.label, first.host),
      "|", WaitsOfFirstTask(first));
}

}  // namespace faultline::faults
