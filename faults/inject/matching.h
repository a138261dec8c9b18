// Which parties a rule counts in, and which of its matches it hits.
#ifndef FAULTLINE_FAULTS_INJECT_MATCHING_H_
#define FAULTLINE_FAULTS_INJECT_MATCHING_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "faults/inject/injector.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// By host= and process=.
bool SelectsParty(const Selectors& select, const PartyName& party);

// A chance depends on `stream` and `match` alone, so that one rule's draws
// disturb neither another's nor the simulator's.
bool IsDue(const Schedule& schedule, uint64_t match, uint64_t stream);

// For deriving such streams. The same on every machine.
uint64_t MixInto(uint64_t stream, uint64_t value);
uint64_t MixInto(uint64_t stream, absl::string_view text);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_MATCHING_H_
