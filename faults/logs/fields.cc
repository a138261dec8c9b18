#include "faults/logs/fields.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "faults/logs/phrases.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

using absl::string_view;

// "0x" always means hexadecimal.
std::optional<uint64_t> NumberOf(string_view text, int base = 10) {
  if (absl::ConsumePrefix(&text, "0x")) base = 16;
  uint64_t number = 0;
  const char* const limit = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), limit, number, base);
  if (error != std::errc() || end != limit) return std::nullopt;
  return number;
}

// A number that `names` has a name for.
std::optional<int> NamedNumberOf(const NameTable& names, string_view text) {
  const uint64_t number = NumberOf(text).value_or(UINT64_MAX);
  if (number > UINT8_MAX || names.Find(static_cast<int>(number)).empty()) {
    return std::nullopt;
  }
  return static_cast<int>(number);
}

// The shape takes in the rest of the last word, so that PhraseOf refuses a
// phrase that ends inside one.
template <typename Row, size_t kRows>
std::string ShapeOf(const Row (&phrases)[kRows]) {
  std::vector<string_view> patterns;
  for (const Row& phrase : phrases) patterns.push_back(phrase.pattern.text());
  return absl::StrCat("(", absl::StrJoin(patterns, "|"), ")[a-z]*");
}

std::string ShapeOf(string_view prefix, const NameTable& names) {
  std::vector<std::string> all;
  for (const NameTable::Entry& entry : names.entries()) {
    all.push_back(absl::AsciiStrToLower(entry.name));
  }
  return absl::StrCat("(", prefix, ")?(", absl::StrJoin(all, "|"), ")\\b");
}

template <typename Row, size_t kRows>
const Row* PhraseOf(const Row (&phrases)[kRows], string_view text) {
  for (const Row& phrase : phrases) {
    if (phrase.pattern.MatchesAllOf(text)) return &phrase;
  }
  return nullptr;
}

// Of a name, or else of a phrase.
template <size_t kRows>
std::optional<int> ValueOf(const Phrase (&phrases)[kRows],
                           const NameTable& names, string_view text) {
  if (const std::optional<int> named = names.Parse(text)) return named;
  const Phrase* phrase = PhraseOf(phrases, text);
  return phrase != nullptr ? std::optional(phrase->value) : std::nullopt;
}

bool Store(std::optional<int> value, int& field) {
  if (value) field = *value;
  return value.has_value();
}

bool ReadVerb(string_view word, LoggedFailure& failure) {
  absl::ConsumePrefix(&word, "wrap_");     // NCCL's wrappers.
  absl::ConsumePrefix(&word, "ibv_exp_");  // MLNX_OFED's, until version 5.
  absl::ConsumePrefix(&word, "ibv_cmd_");  // A provider's call of the kernel.
  absl::ConsumePrefix(&word, "exp_");
  absl::ConsumePrefix(&word, "mlx5dv_");
  absl::ConsumePrefix(&word, "efadv_");
  if (!absl::StrContains(word, '_')) return false;
  // The helpers of rdma_verbs.h.
  if (absl::StartsWith(word, "rdma_reg_")) word = "reg_mr";
  if (word == "rdma_post_recv") word = "post_recv";
  if (absl::StartsWith(word, "rdma_post_")) word = "post_send";
  // These only pass the verb's own failure on.
  if (word == "rdma_create_qp" || word == "rdma_create_srq") {
    word.remove_prefix(5);
  }
  if (absl::EndsWith(word, "reg_mr_iova")) word = "reg_mr";
  if (const auto verb = kVerbNames.Parse(word)) {
    failure.call = InfoOf(static_cast<Verb>(*verb)).family;
  } else if (const auto call = kCmCallNames.Parse(word)) {
    failure.call = static_cast<CmCall>(*call);
  } else {
    return false;
  }
  return true;
}

template <const auto& kPhrases>
bool ReadCallPhrase(string_view text, LoggedFailure& failure) {
  const CallPhrase* phrase = PhraseOf(kPhrases, text);
  if (phrase == nullptr) return false;
  failure.call = phrase->call;
  failure.to = phrase->to;
  failure.in_prose = true;
  return true;
}

bool ReadAction(string_view text, LoggedFailure& failure) {
  return ReadVerb(text, failure) ||
         ReadCallPhrase<kProsePhrases>(text, failure);
}

bool ReadStatus(string_view text, LoggedFailure& failure) {
  const std::optional<int> status =
      absl::ascii_isdigit(text.front())
          ? NamedNumberOf(kWcStatusNames, text)
          : ValueOf(kStatusPhrases, kWcStatusNames, text);
  return status != IBV_WC_SUCCESS && Store(status, failure.status);
}

struct Mlx5Syndrome {
  uint8_t syndrome;
  int status;
  std::array<uint8_t, 3> vendor_errors;  // Seen with it on real NICs.
};

constexpr auto kSyndromes = std::to_array<Mlx5Syndrome>({
    {0x01, IBV_WC_LOC_LEN_ERR, {}},
    {0x02, IBV_WC_LOC_QP_OP_ERR, {0x70}},
    {0x04, IBV_WC_LOC_PROT_ERR, {0x51, 0x52, 0x53}},
    {0x05, IBV_WC_WR_FLUSH_ERR, {0xf9}},
    {0x06, IBV_WC_MW_BIND_ERR, {}},
    {0x10, IBV_WC_BAD_RESP_ERR, {}},
    {0x11, IBV_WC_LOC_ACCESS_ERR, {}},
    {0x12, IBV_WC_REM_INV_REQ_ERR, {0x8a}},
    {0x13, IBV_WC_REM_ACCESS_ERR, {0x88}},
    {0x14, IBV_WC_REM_OP_ERR, {0x89}},
    {0x15, IBV_WC_RETRY_EXC_ERR, {0x81}},
    {0x16, IBV_WC_RNR_RETRY_EXC_ERR, {}},
    {0x22, IBV_WC_REM_ABORT_ERR, {}},
});

bool IsUsualVendorError(int status, uint64_t vendor_err) {
  const auto known =
      std::ranges::find(kSyndromes, status, &Mlx5Syndrome::status);
  return known != kSyndromes.end() && vendor_err != 0 &&
         std::ranges::count(known->vendor_errors, vendor_err) > 0;
}

template <int kBase>
bool ReadVendor(string_view text, LoggedFailure& failure) {
  const uint64_t number = NumberOf(text, kBase).value_or(UINT64_MAX);
  failure.vendor_err = static_cast<uint32_t>(number);
  return number <= UINT32_MAX;
}

// Decimal 81 goes with a protection error, and hexadecimal 81 with a timeout.
bool ReadVendorInEitherRadix(string_view text, LoggedFailure& failure) {
  const bool is_hex =
      !NumberOf(text) ||
      IsUsualVendorError(failure.status, NumberOf(text, 16).value_or(0));
  return is_hex ? ReadVendor<16>(text, failure) : ReadVendor<10>(text, failure);
}

bool ReadSyndrome(string_view text, LoggedFailure& failure) {
  const auto known = std::ranges::find(
      kSyndromes, NumberOf(text, 16).value_or(0), &Mlx5Syndrome::syndrome);
  return known != kSyndromes.end() && Store(known->status, failure.status);
}

// The kernel looks a QP's syndrome up among the words for statuses.
bool ReadMisreadSyndrome(string_view text, LoggedFailure& failure) {
  constexpr int kFirstWithoutWords = 0x16;
  const int syndrome = ValueOf(kStatusPhrases, kWcStatusNames, text)
                           .value_or(kFirstWithoutWords);
  return ReadSyndrome(absl::StrCat(absl::Hex(syndrome)), failure) ||
         ReadStatus(text, failure);
}

int OpcodeOfMlx5(uint64_t opcode) {
  if (opcode == 0x08 || opcode == 0x09) return IBV_WC_RDMA_WRITE;
  if (opcode == 0x0a || opcode == 0x0b) return IBV_WC_SEND;
  return opcode == 0x10 ? IBV_WC_RDMA_READ : kAny;
}

// The last three words of an mlx5 error completion: "....VVSS OO......
// ......K." has the vendor error, the syndrome, the opcode and the kind of
// entry.
bool ReadCqe(string_view text, LoggedFailure& failure) {
  std::vector<uint64_t> words;
  for (const string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (word.size() != 8) return false;
    words.push_back(NumberOf(word, 16).value_or(0));
  }
  assert(words.size() == 3);
  const uint64_t kind = words[2] >> 4 & 0xf;
  failure.vendor_err = words[0] >> 8 & 0xff;
  failure.queue = kind == 0xd ? kSendQueue : kRecvQueue;
  if (kind == 0xd) failure.opcode = OpcodeOfMlx5(words[1] >> 24);
  return (kind == 0xd || kind == 0xe) &&
         ReadSyndrome(text.substr(6, 2), failure);
}

bool ReadQueue(string_view word, LoggedFailure& failure) {
  failure.queue = absl::StartsWith(word, "rec") ? kRecvQueue : kSendQueue;
  return true;
}

bool ReadOpcode(string_view text, LoggedFailure& failure) {
  const Phrase* phrase = PhraseOf(kOpcodePhrases, text);
  if (phrase == nullptr) return false;
  failure.opcode = phrase->value;
  failure.queue = kSendQueue;
  return true;
}

bool ReadState(string_view word, LoggedFailure& failure) {
  return Store(kQpStateNames.Parse(word == "error" ? "err" : word), failure.to);
}

template <int kQueue>
bool ReadCompleted(string_view text, LoggedFailure& failure) {
  failure.completed = NumberOf(text).value_or(UINT64_MAX);
  failure.queue = kQueue;
  return *failure.completed <= INT64_MAX;
}

bool ReadCommandStatus(string_view text, LoggedFailure& failure) {
  const Phrase* phrase = PhraseOf(kFirmwareStatuses, text);
  failure.error = phrase != nullptr ? phrase->value : 0;
  return true;
}

// -1 only says "see errno".
bool ReadErrno(string_view text, LoggedFailure& failure) {
  return text != "-1" &&
         Store(NamedNumberOf(kErrnoNames, absl::StripPrefix(text, "-")),
               failure.error);
}

// What a poll returns is a count, unless it is negative.
bool ReadReturned(string_view text, LoggedFailure& failure) {
  return (failure.call != Where(Verb::kPollCq) || text.front() == '-') &&
         ReadErrno(text, failure);
}

template <const NameTable& kNames, int LoggedFailure::* kField>
bool ReadName(string_view word, LoggedFailure& failure) {
  return Store(kNames.Parse(word), failure.*kField);
}

bool ReadStateNumber(string_view text, LoggedFailure& failure) {
  return Store(NamedNumberOf(kQpStateNames, text), failure.to);
}

bool ReadEvent(string_view text, LoggedFailure& failure) {
  return Store(ValueOf(kEventPhrases, kEventNames, text), failure.event);
}

bool ReadCmEventNumber(string_view text, LoggedFailure& failure) {
  return Store(NamedNumberOf(kCmEventNames, text), failure.cm_event);
}

bool ReadRejectReason(string_view text, LoggedFailure& failure) {
  const uint64_t reason = NumberOf(text).value_or(0);
  failure.reason = static_cast<int>(reason);
  return reason >= 1 && reason <= UINT8_MAX;
}

// A reason for REJECTED, and for the other events a negated errno; or, from a
// datagram service that refuses, its own status of 1 to 4.
bool ReadCmStatus(string_view text, LoggedFailure& failure) {
  if (failure.cm_event == RDMA_CM_EVENT_REJECTED) {
    return ReadRejectReason(text, failure);
  }
  if (failure.cm_event == RDMA_CM_EVENT_UNREACHABLE && text.size() == 1 &&
      text >= "1" && text <= "4") {
    return failure.by_datagram_service = true;
  }
  return text != "-1" && absl::ConsumePrefix(&text, "-") &&
         Store(NamedNumberOf(kErrnoNames, text), failure.reason);
}

bool Ignore(string_view, LoggedFailure&) { return true; }

// A field that may follow "..." has a narrow shape, so that the search goes on
// past what only looks like it.
std::vector<LogField> ListFields() {
  const std::string word = R"(\w+\b)";
  const std::string verb = R"([a-z0-9]+_\w*\b)";
  const std::string decimal = R"(0x[0-9a-f]+|\d+)";
  const std::string hex = "(0x)?[0-9a-f]+";
  const std::string error = R"(-?[1-9]\d*[a-z]*)";
  const std::string status =
      absl::StrCat(R"((0x0*1?[0-9a-f]|0*[12]?\d)\b|)", ShapeOf(kStatusPhrases),
                   "|", ShapeOf("ibv_wc_", kWcStatusNames));
  const std::string event = absl::StrCat(ShapeOf(kEventPhrases), "|",
                                         ShapeOf("ibv_event_", kEventNames));
  return {
      {"verb", verb, ReadVerb},
      {"prose", ShapeOf(kProsePhrases), ReadCallPhrase<kProsePhrases>},
      {"cm_prose", ShapeOf(kCmProsePhrases), ReadCallPhrase<kCmProsePhrases>},
      {"action", ShapeOf(kProsePhrases) + "|" + verb, ReadAction},
      {"status", status, ReadStatus},
      {"status_name", R"([a-z_]+_err\b)", ReadStatus},
      {"vendor", decimal, ReadVendor<10>},
      {"vendor_hex", hex, ReadVendor<16>},
      {"vendor_either", hex + R"(\b)", ReadVendorInEitherRadix},
      {"syndrome", hex, ReadSyndrome},
      {"misread_syndrome", ShapeOf(kStatusPhrases) + "|unrecognized status",
       ReadMisreadSyndrome},
      {"cqe", R"(([0-9a-f]{8}\s+){2}[0-9a-f]+)", ReadCqe},
      {"command", ShapeOf(kFirmwareCommands),
       ReadCallPhrase<kFirmwareCommands>},
      {"command_status", ShapeOf(kFirmwareStatuses) + "|", ReadCommandStatus},
      {"errno", error, ReadErrno},
      {"negated_errno", R"(-\d+)", ReadErrno},
      {"returned", error, ReadReturned},
      {"errno_name", R"(e\w\w+\b)",
       ReadName<kErrnoNames, &LoggedFailure::error>},
      {"queue", R"((send|data|recv|receive)\b)", ReadQueue},
      {"opcode", ShapeOf(kOpcodePhrases), ReadOpcode},
      {"state", word, ReadState},
      {"state_number", "(" + decimal + ")[a-z]*", ReadStateNumber},
      {"event", event, ReadEvent},
      {"cm_event", word, ReadName<kCmEventNames, &LoggedFailure::cm_event>},
      {"cm_event_number", decimal, ReadCmEventNumber},
      {"cm_event_due", word,
       ReadName<kCmEventNames, &LoggedFailure::cm_event_due>},
      {"cm_status", R"(-?\d+\b)", ReadCmStatus},
      {"reject_reason", R"(\d+)", ReadRejectReason},
      {"sends_done", decimal, ReadCompleted<kSendQueue>},
      {"receives_done", decimal, ReadCompleted<kRecvQueue>},
      {"count", decimal, Ignore},
      {"hex", hex, Ignore},
  };
}

}  // namespace

absl::Span<const LogField> LogFields() {
  static const auto* const fields = new std::vector(ListFields());
  return *fields;
}

}  // namespace faultline::faults
