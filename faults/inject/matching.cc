#include "faults/inject/matching.h"

#include "absl/strings/numbers.h"

namespace faultline::faults {

bool SelectsParty(const Selectors& select, const PartyName& party) {
  if (!select.host.empty() && select.host != party.host) return false;
  int number = 0;
  return select.process.empty() || select.process == party.program ||
         (absl::SimpleAtoi(select.process, &number) && number == party.process);
}

bool IsDue(const Schedule& schedule, uint64_t match, uint64_t stream) {
  switch (schedule.kind) {
    case Schedule::Kind::kAlways:
      break;
    case Schedule::Kind::kRange:
      return match >= schedule.first && match <= schedule.last;
    case Schedule::Kind::kEvery:
      return match % schedule.first == 0;
    case Schedule::Kind::kChance:
      // Both sides are exact, so no rounding mode can change the answer.
      return static_cast<double>(MixInto(stream, match) >> 11) <
             schedule.chance * 0x1p53;
  }
  return true;
}

// SplitMix64's step and finaliser.
uint64_t MixInto(uint64_t stream, uint64_t value) {
  uint64_t bits = stream + (value + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

uint64_t MixInto(uint64_t stream, absl::string_view text) {
  for (const char c : text) stream = MixInto(stream, static_cast<uint8_t>(c));
  return stream;
}

}  // namespace faultline::faults
