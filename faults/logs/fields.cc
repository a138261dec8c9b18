#include "faults/logs/fields.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "faults/logs/pattern.h"
#include "faults/logs/phrases.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

using Text = absl::string_view;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

Text TakeWord(Text& text) {
  const Text word = text.substr(
      0, std::find_if_not(text.begin(), text.end(), IsWordCharacter) -
             text.begin());
  text.remove_prefix(word.size());
  return word;
}

// "0x" always means hexadecimal.
std::optional<uint64_t> TakeNumber(Text& text, int base = 10) {
  Text digits = text;
  if (absl::ConsumePrefix(&digits, "0x")) base = 16;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(
      digits.data(), digits.data() + digits.size(), number, base);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

// The first phrase that ends where a word does.
template <typename Row>
const Row* TakePhrase(absl::Span<const Row> phrases, Text& text) {
  for (const Row& phrase : phrases) {
    Text rest = text;
    if (ConsumePattern(phrase.pattern, rest) &&
        (rest.empty() || !absl::ascii_isalpha(rest.front()))) {
      text = rest;
      return &phrase;
    }
  }
  return nullptr;
}

// A phrase, or else a name.
std::optional<int> TakeValue(absl::Span<const Phrase> phrases,
                             const NameTable& names, Text& text) {
  if (const Phrase* phrase = TakePhrase(phrases, text)) return phrase->value;
  return names.Parse(TakeWord(text));
}

bool Store(std::optional<int> value, int& field) {
  if (value) field = *value;
  return value.has_value();
}

// A number that `names` has a name for.
std::optional<int> TakeNamedNumber(const NameTable& names, Text& text) {
  const std::optional<uint64_t> number = TakeNumber(text);
  if (!number || *number > UINT8_MAX ||
      names.Find(static_cast<int>(*number)).empty() ||
      (!text.empty() && absl::ascii_isalpha(text.front()))) {
    return std::nullopt;
  }
  return static_cast<int>(*number);
}

bool ReadVerb(Text& text, Clue& clue) {
  Text word = TakeWord(text);
  absl::ConsumePrefix(&word, "wrap_");  // NCCL's wrappers.
  if (!absl::StrContains(word, '_')) return false;
  // These only pass the verb's own failure on.
  if (word == "rdma_create_qp" || word == "rdma_create_srq") {
    word.remove_prefix(5);
  }
  if (absl::EndsWith(word, "reg_mr_iova")) word = "reg_mr";
  if (const auto verb = kVerbNames.Parse(word)) {
    clue.call = InfoOf(static_cast<Verb>(*verb)).family;
  } else if (const auto call = kCmCallNames.Parse(word)) {
    clue.call = static_cast<CmCall>(*call);
  } else {
    return false;
  }
  return true;
}

bool ReadCallPhrase(absl::Span<const CallPhrase> phrases, Text& text,
                    Clue& clue) {
  const CallPhrase* phrase = TakePhrase(phrases, text);
  if (phrase == nullptr) return false;
  clue.call = phrase->verb;
  clue.to = phrase->to;
  return true;
}

bool ReadProse(Text& text, Clue& clue) {
  return ReadCallPhrase(ProsePhrases(), text, clue);
}

bool ReadAction(Text& text, Clue& clue) {
  return ReadProse(text, clue) || ReadVerb(text, clue);
}

bool ReadStatus(Text& text, Clue& clue) {
  const std::optional<int> status =
      !text.empty() && absl::ascii_isdigit(text.front())
          ? TakeNamedNumber(kWcStatusNames, text)
          : TakeValue(StatusPhrases(), kWcStatusNames, text);
  return status != IBV_WC_SUCCESS && Store(status, clue.status);
}

template <int kBase>
bool ReadVendor(Text& text, Clue& clue) {
  const std::optional<uint64_t> number = TakeNumber(text, kBase);
  if (!number || *number > UINT32_MAX) return false;
  clue.vendor_err = static_cast<uint32_t>(*number);
  return true;
}

// Decimal 81 goes with a protection error, and hexadecimal 81 with a timeout.
bool ReadVendorInEitherRadix(Text& text, Clue& clue) {
  Text after_hex = text;
  Text after_decimal = text;
  const std::optional<uint64_t> hex = TakeNumber(after_hex, 16);
  TakeNumber(after_decimal, 10);
  if (!hex || (!after_hex.empty() && IsWordCharacter(after_hex.front()))) {
    return false;
  }
  const bool is_hex = after_hex.size() != after_decimal.size() ||
                      IsUsualVendorError(clue.status, *hex);
  return is_hex ? ReadVendor<16>(text, clue) : ReadVendor<10>(text, clue);
}

bool ReadSyndrome(Text& text, Clue& clue) {
  const int status = StatusOfSyndrome(TakeNumber(text, 16).value_or(0));
  if (status >= 0) clue.status = status;
  return status >= 0;
}

int OpcodeOfMlx5(uint64_t opcode) {
  switch (opcode) {
    case 0x08:
    case 0x09:
      return IBV_WC_RDMA_WRITE;
    case 0x0a:
    case 0x0b:
      return IBV_WC_SEND;
    case 0x10:
      return IBV_WC_RDMA_READ;
    default:
      return kAny;
  }
}

// The last three words of an mlx5 error completion: "....VVSS OO......
// ......K." has the vendor error, the syndrome, the opcode and the kind of
// entry.
bool ReadCqe(Text& text, Clue& clue) {
  std::array<uint64_t, 3> words = {};
  for (uint64_t& word : words) {
    ConsumePattern(" ", text);
    const size_t before = text.size();
    word = TakeNumber(text, 16).value_or(0);
    if (before - text.size() != 8) return false;
  }
  const uint64_t kind = words[2] >> 4 & 0xf;
  const int status = StatusOfSyndrome(words[0] & 0xff);
  if (status < 0 || (kind != 0xd && kind != 0xe)) return false;
  clue.status = status;
  clue.vendor_err = words[0] >> 8 & 0xff;
  clue.queue = kind == 0xd ? kSendQueue : kRecvQueue;
  if (kind == 0xd) clue.opcode = OpcodeOfMlx5(words[1] >> 24);
  return true;
}

bool ReadQueue(Text& text, Clue& clue) {
  const Text word = TakeWord(text);
  const bool sends = word == "send" || word == "data";
  if (!sends && word != "recv" && word != "receive") return false;
  clue.queue = sends ? kSendQueue : kRecvQueue;
  return true;
}

bool ReadOpcode(Text& text, Clue& clue) {
  const Phrase* phrase = TakePhrase(OpcodePhrases(), text);
  if (phrase == nullptr) return false;
  clue.opcode = phrase->value;
  clue.queue = kSendQueue;
  return true;
}

bool ReadState(Text& text, Clue& clue) {
  const Text word = TakeWord(text);
  return Store(kQpStateNames.Parse(word == "error" ? "err" : word), clue.to);
}

template <int kQueue>
bool ReadCompleted(Text& text, Clue& clue) {
  const std::optional<uint64_t> count = TakeNumber(text);
  if (!count || *count > INT64_MAX) return false;
  clue.completed = count;
  clue.queue = kQueue;
  return true;
}

struct Field {
  Text name;
  bool (*read)(Text& text, Clue& clue);
};

constexpr auto kFields = std::to_array<Field>({
    {"verb", ReadVerb},
    {"prose", ReadProse},
    {"action", ReadAction},
    {"status", ReadStatus},
    {"vendor", ReadVendor<10>},
    {"vendor_hex", ReadVendor<16>},
    {"vendor_either", ReadVendorInEitherRadix},
    {"syndrome", ReadSyndrome},
    {"cqe", ReadCqe},
    {"queue", ReadQueue},
    {"opcode", ReadOpcode},
    {"state", ReadState},
    {"sends_done", ReadCompleted<kSendQueue>},
    {"receives_done", ReadCompleted<kRecvQueue>},
    {"command",
     [](Text& text, Clue& clue) {
       return ReadCallPhrase(FirmwareCommands(), text, clue);
     }},
    {"command_status",
     [](Text& text, Clue& clue) {
       const Phrase* phrase = TakePhrase(FirmwareStatuses(), text);
       clue.error = phrase != nullptr ? phrase->value : 0;
       return true;
     }},
    {"state_number",
     [](Text& text, Clue& clue) {
       return Store(TakeNamedNumber(kQpStateNames, text), clue.to);
     }},
    {"event",
     [](Text& text, Clue& clue) {
       return Store(TakeValue(EventPhrases(), kEventNames, text), clue.event);
     }},
    {"cm_event",
     [](Text& text, Clue& clue) {
       return Store(kCmEventNames.Parse(TakeWord(text)), clue.cm_event);
     }},
    {"count", [](Text& text, Clue&) { return TakeNumber(text).has_value(); }},
    {"hex", [](Text& text, Clue&) { return TakeNumber(text, 16).has_value(); }},
});

// After one of `labels`, a number, perhaps negated. -1 only says "see errno".
std::optional<int> FindErrnoNumber(Text text, absl::Span<const Text> labels,
                                   bool only_negated = false) {
  std::optional<int> error;
  const auto number = [&](Text /*name*/, Text& rest) {
    ConsumePattern(" (=|:|is|) ", rest);
    ConsumePattern("\\(", rest);
    const bool negated = absl::ConsumePrefix(&rest, "-");
    if (absl::StartsWith(rest, "0") || (only_negated && !negated)) return false;
    error = TakeNamedNumber(kErrnoNames, rest);
    return error && !(negated && error == 1);
  };
  for (const Text label : labels) {
    if (FindPattern(label, text, number)) return error;
  }
  return std::nullopt;
}

std::optional<int> FindErrnoName(Text text) {
  while (!text.empty()) {
    const Text word = TakeWord(text);
    if (word.empty()) text.remove_prefix(1);
    if (word.size() < 3 || word.front() != 'e') continue;
    if (const auto error = kErrnoNames.Parse(word)) return error;
  }
  return std::nullopt;
}

// The first, and of those that start there the longest.
std::optional<int> FindErrnoText(Text text) {
  const ErrnoText* best = nullptr;
  size_t best_at = Text::npos;
  for (const ErrnoText& known : ErrnoTexts()) {
    const size_t at = FindText(text, known.text);
    if (at == Text::npos || at > best_at ||
        (at == best_at && known.text.size() <= best->text.size())) {
      continue;
    }
    best = &known;
    best_at = at;
  }
  return best != nullptr ? std::optional(best->error) : std::nullopt;
}

}  // namespace

bool ReadField(Text name, Text& text, Clue& clue) {
  for (const Field& field : kFields) {
    if (field.name == name) return field.read(text, clue);
  }
  return false;
}

bool FindErrno(Text text, Clue& clue) {
  // What the call returned is to be trusted over what errno then held.
  static constexpr auto kReturned =
      std::to_array<Text>({"return(ed|s| code| value|){n}", "ret{n}", "rc{n}"});
  static constexpr auto kLabelled = std::to_array<Text>(
      {"errno{n}", "err(or code|or|){n}", "failed(. status| with|){n}"});
  std::optional<int> error = FindErrnoName(text);
  const bool returns_count = clue.call == Where(Verb::kPollCq);
  if (!error) error = FindErrnoNumber(text, kReturned, returns_count);
  if (!error) {
    error = FindErrnoText(text);
    clue.may_be_stale = error.has_value();
  }
  if (!error) error = FindErrnoNumber(text, kLabelled);
  return Store(error, clue.error);
}

bool HasVagueText(int status) {
  return status == IBV_WC_FATAL_ERR || status == IBV_WC_GENERAL_ERR ||
         status == IBV_WC_REM_ABORT_ERR || status == IBV_WC_RESP_TIMEOUT_ERR ||
         status == IBV_WC_BAD_RESP_ERR;
}

}  // namespace faultline::faults
