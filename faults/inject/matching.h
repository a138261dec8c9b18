// What selectors and schedules mean.
#ifndef FAULTLINE_FAULTS_INJECT_MATCHING_H_
#define FAULTLINE_FAULTS_INJECT_MATCHING_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "faults/inject/injector.h"
#include "faults/inject/occurrence.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// Whether a rule about `rule` is about `actual`.
bool Covers(Where rule, Where actual);

// By host= and process=.
bool SelectsParty(const Selectors& select, const PartyName& party);

// By every other selector but after=.
bool Selects(const Selectors& select, const Occurrence& occurrence);

// A chance depends on `stream` and `match` alone, so that one rule's draws
// disturb neither another's nor the simulator's.
bool IsDue(const Schedule& schedule, uint64_t match, uint64_t stream);

// For deriving such streams. The same on every machine.
uint64_t MixInto(uint64_t stream, uint64_t value);
uint64_t MixInto(uint64_t stream, absl::string_view text);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_MATCHING_H_
