#include "verbs_sim/world/finding.h"

#include <cstddef>
#include <iterator>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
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

// In the order of WaitKind. $0 is `what`, and $1 `objects`.
constexpr absl::string_view kWaitWords[] = {
    "waits for $0",
    "waits for its turn",
    "waits for the tasks to end",
    "waits for a sleep to end",
    "waits for the clock",
    "waits for something to happen",
    "waits for $1",
    "waits for events to be acknowledged",
    "waits for a descriptor",
    "waits for an event on $1",
    "waits for a connection",
    "waits for bytes on a stream",
    "waits for room on a stream",
    "waits for a lock",
    "waits for a condition variable",
    "polls an empty CQ",
    "waits for an event",
    "is blocked in $0",
    "hangs in `$0`",
    "runs or sleeps",
    "computes or spins, and so keeps the others from running",
};
static_assert(std::size(kWaitWords) ==
              static_cast<size_t>(WaitKind::kKeepsTurn) + 1);

}  // namespace

std::string TaskWait::ToString() const {
  return absl::StrReplaceAll(kWaitWords[static_cast<size_t>(kind)],
                             {{"$0", what}, {"$1", objects}}) +
         (polls ? ", by polling" : "");
}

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
