#include "verbs_sim/world/finding.h"

#include <cstddef>
#include <iterator>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {
namespace {

// In the order of FindingKind.
constexpr absl::string_view kKindNames[] = {
    "crash",
    "hang",
    "leak",
    "use-after-destroy",
    "unacked-event",
    "dma-after-free",
    "buffer-in-flight",
    "cq-overrun",
    "stale-packet",
    "invariant",
};
static_assert(std::size(kKindNames) ==
              static_cast<size_t>(FindingKind::kInvariant) + 1);

}  // namespace

absl::string_view FindingKindName(FindingKind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

std::string Finding::ToString() const {
  std::string text = absl::StrCat("faultline: ", FindingKindName(kind), ": ");
  const std::string& subject = object.empty() ? host : object;
  if (!absl::StrContains(message, subject)) {
    absl::StrAppend(&text, subject, ": ");
  }
  absl::StrAppend(&text, message);
  if (!details.empty()) {
    absl::StrAppend(&text, "\n", absl::StripTrailingAsciiWhitespace(details));
  }
  if (!faults.empty()) {
    absl::StrAppend(&text, "\n  found at ", FormatNanos(time_ns),
                    ", after these faults:");
  }
  for (const std::string& fault : faults) {
    absl::StrAppend(&text, "\n    ", fault);
  }
  return text;
}

}  // namespace faultline::sim
