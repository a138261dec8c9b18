#include "faults/inject/matching.h"

#include <string>

#include "absl/strings/numbers.h"
#include "faults/plan/vocabulary.h"

namespace faultline::faults {
namespace {

bool Admits(int wanted, int actual) {
  return wanted == kAny || wanted == actual;
}

bool Admits(const std::string& wanted, absl::string_view actual) {
  return wanted.empty() || wanted == actual;
}

bool AdmitsKind(const std::string& wanted, absl::string_view actual) {
  if (wanted.empty()) return actual != kUnsignaled;
  return wanted == actual ||
         (wanted == "data" && (actual == "request" || actual == "response"));
}

bool AdmitsOpcode(int wanted, const Occurrence& occurrence) {
  return Admits(wanted, occurrence.opcode) ||
         (wanted >= 0 && wanted < 32 &&
          (occurrence.chain_opcodes >> wanted & 1) != 0);
}

}  // namespace

bool Covers(Where rule, Where actual) {
  if (rule.noun != actual.noun) return false;
  if (rule.noun == Noun::kCmCall) return rule.cm_call == actual.cm_call;
  return rule.noun != Noun::kVerb || rule.verb == actual.verb ||
         rule.verb == InfoOf(actual.verb).family;
}

bool SelectsParty(const Selectors& select, const PartyName& party) {
  if (!Admits(select.host, party.host)) return false;
  int number = 0;
  return Admits(select.process, party.program) ||
         (absl::SimpleAtoi(select.process, &number) && number == party.process);
}

bool Selects(const Selectors& select, const Occurrence& occurrence) {
  return Admits(select.to, occurrence.to) &&
         Admits(select.queue, occurrence.queue) &&
         AdmitsOpcode(select.opcode, occurrence) &&
         AdmitsKind(select.kind, occurrence.kind) &&
         Admits(select.type, occurrence.type) &&
         Admits(select.name, occurrence.name) &&
         Admits(select.dev, occurrence.dev) &&
         Admits(select.port, occurrence.port) &&
         Admits(select.peer, occurrence.peer) &&
         Admits(select.qp, occurrence.qp) && Admits(select.cq, occurrence.cq) &&
         Admits(select.mr, occurrence.mr) &&
         Admits(select.from, occurrence.from) &&
         Admits(select.state, occurrence.state);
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
