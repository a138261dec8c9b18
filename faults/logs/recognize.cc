#include "faults/logs/recognize.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "faults/logs/formats.h"
#include "faults/logs/log_pattern.h"
#include "faults/logs/phrases.h"
#include "re2/re2.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

constexpr size_t kLongestMessage = 600;

// Tries the patterns in their order, not in that of the text.
std::optional<TextRange> FindAny(absl::Span<const LogPattern> patterns,
                                 absl::string_view text,
                                 LoggedFailure& failure) {
  for (const LogPattern& pattern : patterns) {
    if (const auto found = pattern.Find(text, failure)) return found;
  }
  return std::nullopt;
}

std::map<std::string, int> ErrnosByText() {
  // musl's wording, where it differs for the errnos that verbs give.
  std::map<std::string, int> errnos = {{"out of memory", ENOMEM},
                                       {"resource busy", EBUSY},
                                       {"i/o error", EIO},
                                       {"operation timed out", ETIMEDOUT}};
  for (const NameTable::Entry& entry : kErrnoNames.entries()) {
    errnos.emplace(
        absl::AsciiStrToLower(std::generic_category().message(entry.value)),
        entry.value);
  }
  return errnos;
}

// The errno of the first strerror text in `text`.
std::optional<int> FindErrnoText(absl::string_view text) {
  static const auto* const errnos = new std::map(ErrnosByText());
  static const RE2* const any = [] {
    // In reverse order, a text is tried before a shorter one that it starts
    // with.
    std::vector<std::string> texts;
    for (const auto& [known, error] : *errnos)
      texts.insert(texts.begin(), RE2::QuoteMeta(known));
    return new RE2("(" + absl::StrJoin(texts, "|") + ")", RE2::Latin1);
  }();
  std::string found;
  if (!RE2::PartialMatch({text.data(), text.size()}, *any, &found))
    return std::nullopt;
  return errnos->at(found);
}

void FindNextState(absl::string_view text, LoggedFailure& failure) {
  static const LogPattern kNextState[] = {
      "next state {state}",      "to( state|=|) {state}",  "-> {state}",
      "to state {state_number}", "qp_state(=|:|) {state}", "dc[it], {state}",
      "modify_qp\\({state}",     "ibv_qps_{state}"};
  if (failure.call == Where(Verb::kModifyQp) && failure.to == kAny) {
    FindAny(kNextState, text, failure);
  }
}

void FindCmStatus(absl::string_view text, LoggedFailure& failure) {
  static const LogPattern kStatus[] = {
      "(status|reason|error) (=|:|) \\(?{cm_status}",
      "status ...\\({cm_status}\\)"};
  if (failure.cm_event != kAny && failure.reason == 0)
    FindAny(kStatus, text, failure);
}

// NVSHMEM starts with the call's result, unless that is 2 or 7, which are its
// own codes for no memory and an internal error.
bool FindErrnoBefore(absl::string_view text, size_t end,
                     LoggedFailure& failure) {
  static const LogPattern kNvshmem = "non-zero status: {errno}";
  const size_t start = end - std::min<size_t>(end, 80);
  const absl::string_view before = text.substr(start, end - start);
  if (!kNvshmem.Find(before, failure)) return FindErrno(before, failure);
  if (IsAnyOf(failure.error, {2, 7})) failure.error = 0;
  return failure.error != 0;
}

struct FormatMatch {
  const LogFormat* format;
  TextRange range;
  LoggedFailure failure;
};

// The matches of all formats, in the order of the text and none overlapping.
std::vector<FormatMatch> MatchFormats(absl::string_view text) {
  // The next match of each format is kept until another overlaps it, so that a
  // line with many messages is still read in linear time.
  std::vector<FormatMatch> ahead;
  const auto search = [&](const LogFormat& format, size_t from) {
    LoggedFailure failure = format.given;
    if (const auto found = format.pattern.Find(text.substr(from), failure)) {
      ahead.push_back(
          {&format, {from + found->begin, from + found->end}, failure});
    }
  };
  const bool speaks_of_rdma = SpeaksOfRdma(text);
  for (const LogFormat& format : LogFormats()) {
    if (speaks_of_rdma || !format.needs_rdma) search(format, 0);
  }
  std::vector<FormatMatch> matches;
  while (!ahead.empty()) {
    matches.push_back(std::ranges::min(
        ahead, {}, [](const FormatMatch& match) { return match.range.begin; }));
    const size_t from = matches.back().range.end;
    for (const FormatMatch& match : std::exchange(ahead, {})) {
      if (match.range.begin >= from) {
        ahead.push_back(match);
      } else {
        search(*match.format, from);
      }
    }
  }
  return matches;
}

// Whether `status` has a text too common to be believed out of context.
bool HasVagueText(int status) {
  return status == IBV_WC_FATAL_ERR || status == IBV_WC_GENERAL_ERR ||
         status == IBV_WC_REM_ABORT_ERR || status == IBV_WC_RESP_TIMEOUT_ERR ||
         status == IBV_WC_BAD_RESP_ERR;
}

std::optional<TextRange> FindStatus(absl::string_view text,
                                    LoggedFailure& failure) {
  static const LogPattern kCompletion =
      "complet(ion|ed with)|wc|cqe|work request|poll( |_)cq|wr_id|efa";
  // Firmware's commands complete too, with statuses of their own.
  static const LogPattern kCommand = "(\\b|_)(command|cmd|admin)";
  static const LogPattern kName = "\\b{status_name}";
  static const LogPattern kLabelled[] = {
      "status( code| number|) (=|:|is|) {status}", "status \\({status}"};
  const bool of_completion = kCompletion.Find(text, failure).has_value();
  for (auto name = kName.Find(text, failure); name;
       name = kName.Find(text, failure, name->end)) {
    if (of_completion || !HasVagueText(failure.status)) return name;
  }
  for (const Phrase& phrase : kStatusPhrases) {
    if (HasVagueText(phrase.value) && !of_completion) continue;
    failure.status = phrase.value;
    if (const auto found = phrase.pattern.Find(text, failure)) return found;
  }
  if (!of_completion || kCommand.Find(text, failure)) return std::nullopt;
  return FindAny(kLabelled, text, failure);
}

// The transport makes a connection's QPs in the order of its lanes.
void FindLane(absl::string_view text, LoggedFailure& failure) {
  static const LogPattern kDefaultLanes[] = {
      "the lane barrier \\(", "the lane regular \\(", "the lane sync \\(",
      "the lane credit \\(", "the lane large \\("};
  for (const LogPattern& lane : kDefaultLanes) {
    if (lane.Find(text, failure))
      failure.qp = static_cast<int>(&lane - kDefaultLanes) + 1;
  }
  if (absl::StrContains(text, "the lane credit "))
    failure.caveat = "that lane's first message belongs to the handshake";
}

// Before errnos, since some programs print status 12 as "out of memory".
std::optional<Recognized> FindAnyStatus(absl::string_view text) {
  static const LogPattern kVendor =
      "vendor(_| |)(err(or|)|syndrome|code|) (=|:|) {vendor_either}";
  static const LogPattern kQueue[] = {"on the {queue} queue",
                                      "\\b{queue} (work request|completion)"};
  LoggedFailure failure;
  const std::optional<TextRange> status = FindStatus(text, failure);
  if (!status) return std::nullopt;
  kVendor.Find(text, failure);
  FindAny(kQueue, text, failure);
  FindLane(text, failure);
  return Recognized{failure, status->begin};
}

std::optional<Recognized> FindAnyCall(absl::string_view text) {
  static const LogPattern kVerb = "\\b{verb}";
  static const LogPattern kFailed =
      "^( (:|) (call|has|) (fail(ed|ure|\\b)|error)|\\(...\\) (:|) failed)";
  // Reading stops at the first few verbs, as a stack trace can name many.
  for (size_t from = 0, tries = 0; tries < 8; ++tries) {
    LoggedFailure failure;
    const std::optional<TextRange> verb = kVerb.Find(text, failure, from);
    if (!verb) break;
    from = verb->end;
    const absl::string_view after = text.substr(from, kLongestMessage);
    FindNextState(after, failure);
    if (FindErrno(after, failure) ||
        FindErrnoBefore(text, verb->begin, failure) ||
        kFailed.Find(after, failure)) {
      return Recognized{failure, verb->begin};
    }
  }
  return std::nullopt;
}

}  // namespace

bool FindErrno(absl::string_view text, LoggedFailure& failure) {
  // What the call returned is to be trusted over what errno then held.
  static const LogPattern kCertain[] = {
      "\\b{errno_name}", "return(ed|s| code| value|) (=|:|is|) \\(?{returned}",
      "ret (=|:|is|) \\(?{returned}", "rc (=|:|is|) \\(?{returned}",
      "^ with {returned}"};
  static const LogPattern kLabelled[] = {
      "errno (=|:|is|) \\(?{errno}", "err(or code|or|) (=|:|is|) \\(?{errno}",
      "failed(\\. status| with|) (=|:|is|) \\(?{errno}",
      "\\[{negated_errno}\\]"};
  if (FindAny(kCertain, text, failure)) return true;
  const std::optional<int> error = FindErrnoText(text);
  failure.may_be_stale = error.has_value();
  failure.error = error.value_or(failure.error);
  return error || FindAny(kLabelled, text, failure);
}

std::vector<Recognized> RecognizeFormats(absl::string_view text) {
  std::vector<Recognized> all;
  std::vector<FormatMatch> matches = MatchFormats(text);
  for (size_t i = 0; i < matches.size(); ++i) {
    FormatMatch& match = matches[i];
    const auto [begin, end] = match.range;
    const size_t limit = std::min(
        i + 1 < matches.size() ? matches[i + 1].range.begin : text.size(),
        end + kLongestMessage);
    const absl::string_view message = text.substr(begin, limit - begin);
    bool lacks_details = false;
    for (const LogPattern& detail : match.format->details) {
      if (detail.text() != nullptr && !detail.Find(message, match.failure)) {
        lacks_details = true;
      }
    }
    if (match.failure.call == Where(Verb::kPollCq)) {
      // "Failed to poll CQ: status 12" is about a completion.
      if (auto status = FindAnyStatus(message)) match.failure = status->failure;
    }
    if (match.failure.call) {
      if (match.failure.error == 0) FindErrno(message, match.failure);
      if (match.failure.error == 0 && i == 0)
        FindErrnoBefore(text, begin, match.failure);
      FindNextState(message, match.failure);
    }
    FindCmStatus(message, match.failure);
    if (match.format->needs_errno && match.failure.call &&
        match.failure.error == 0) {
      continue;
    }
    all.push_back({match.failure, begin, /*by_format=*/true,
                   match.format->needs_rdma, lacks_details});
  }
  return all;
}

std::vector<Recognized> Recognize(absl::string_view text) {
  std::vector<Recognized> all = RecognizeFormats(text);
  if (all.empty()) {
    std::optional<Recognized> found = FindAnyStatus(text);
    if (!found) found = FindAnyCall(text);
    if (found) all.push_back(*found);
  }
  for (Recognized& each : all) {
    LoggedFailure& failure = each.failure;
    failure.by_prober = absl::StrContains(text, "libfabric:") ||
                        absl::StrContains(text, " ucx ");
    if (failure.status != kAny && absl::StrContains(text, " ud_"))
      failure.caveat = "UCX's first completion is seldom that of a datagram";
    if (!failure.call) continue;
    if (absl::StrContains(text, "_verbs.c:") ||
        absl::StrContains(text, "_verbs_ep.c:")) {
      failure.caveat = "UCX sets a connection up over other QPs first";
    } else if (absl::StrContains(text, "connecting to ") ||
               absl::StrContains(text, "handshake from ")) {
      failure.caveat = "both ends of a connection make this call";
    }
  }
  return all;
}

}  // namespace faultline::faults
