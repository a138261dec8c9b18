#include "faults/logs/recognize.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "faults/logs/fields.h"
#include "faults/logs/formats.h"
#include "faults/logs/pattern.h"
#include "faults/logs/phrases.h"

namespace faultline::faults {
namespace {

constexpr size_t kLongestMessage = 600;

// Reads the first match's fields into `clue`, which a failure leaves as it was.
std::optional<Extent> Find(absl::string_view pattern, absl::string_view text,
                           Clue& clue) {
  Clue read = clue;
  const std::optional<Extent> found = FindPattern(
      pattern, text, [&](absl::string_view name, absl::string_view& rest) {
        return ReadField(name, rest, read);
      });
  if (found) clue = read;
  return found;
}

bool FindAny(std::initializer_list<absl::string_view> patterns,
             absl::string_view text, Clue& clue) {
  return std::any_of(patterns.begin(), patterns.end(), [&](auto pattern) {
    return Find(pattern, text, clue).has_value();
  });
}

void FindNextState(absl::string_view text, Clue& clue) {
  if (clue.call != Where(Verb::kModifyQp) || clue.to != kAny) return;
  FindAny({"next state {state}", "to( state|=|) {state}", "-> {state}",
           "to state {state_number}", "qp_state(=|:|) {state}", "dct, {state}",
           "modify_qp\\({state}", "ibv_qps_{state}"},
          text, clue);
}

struct FormatMatch {
  const LogFormat* format;
  Extent extent;
  Clue clue;
};

// The first match of each format, after `from`, is kept from call to call, so
// that a line with many messages is still read in linear time.
class FormatScanner {
 public:
  explicit FormatScanner(absl::string_view text) : text_(text) {
    for (const LogFormat& format : LogFormats()) {
      if (auto match = Search(format, 0)) ahead_.push_back(*match);
    }
  }

  std::optional<FormatMatch> Next(size_t from) {
    std::vector<FormatMatch> ahead;
    for (const FormatMatch& match : ahead_) {
      if (match.extent.begin >= from) {
        ahead.push_back(match);
      } else if (auto later = Search(*match.format, from)) {
        ahead.push_back(*later);
      }
    }
    ahead_ = std::move(ahead);
    if (ahead_.empty()) return std::nullopt;
    return *std::min_element(ahead_.begin(), ahead_.end(),
                             [](const FormatMatch& a, const FormatMatch& b) {
                               return a.extent.begin < b.extent.begin;
                             });
  }

 private:
  std::optional<FormatMatch> Search(const LogFormat& format,
                                    size_t from) const {
    Clue clue = format.given;
    const auto found = Find(format.pattern, text_.substr(from), clue);
    if (!found) return std::nullopt;
    return FormatMatch{&format, {from + found->begin, from + found->end}, clue};
  }

  absl::string_view text_;
  std::vector<FormatMatch> ahead_;
};

// Each word of `text` in turn, with all that follows it.
template <typename Visitor>
bool AnyWord(absl::string_view text, Visitor visit) {
  for (size_t at = 0; at < text.size(); ++at) {
    const bool starts = absl::ascii_isalpha(text[at]) &&
                        (at == 0 || !(absl::ascii_isalnum(text[at - 1]) ||
                                      text[at - 1] == '_'));
    if (starts && visit(at, text.substr(at))) return true;
  }
  return false;
}

// Before errnos, since some programs print status 12 as "out of memory".
std::optional<Recognized> FindAnyStatus(absl::string_view text) {
  Recognized found;
  Clue& clue = found.clue;
  const bool of_completion = FindAny(
      {"completion", "wc", "cqe", "work request", "poll( |_)cq", "wr_id"}, text,
      clue);
  std::optional<Extent> where;
  if (FindText(text, "_err") != absl::string_view::npos) {
    AnyWord(text, [&](size_t at, absl::string_view rest) {
      const absl::string_view word =
          rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
      if (!absl::EndsWith(word, "_err") || !ReadField("status", rest, clue)) {
        return false;
      }
      if (!HasVagueText(clue.status) || of_completion) where = Extent{at, at};
      return where.has_value();
    });
  }
  for (const Phrase& phrase : StatusPhrases()) {
    if (where) break;
    if (HasVagueText(phrase.value) && !of_completion) continue;
    where = Find(phrase.pattern, text, clue);
    clue.status = phrase.value;
  }
  if (!where && of_completion) {
    where = Find("status( code| number|) (=|:|is|) {status}", text, clue);
    if (!where) where = Find("status \\({status}", text, clue);
  }
  if (!where) return std::nullopt;
  found.begin = where->begin;
  Find("vendor(_| |)err(or|) (=|:|) {vendor_either}", text, clue);
  Find("on the {queue} queue", text, clue);
  return found;
}

std::optional<Recognized> FindAnyCall(absl::string_view text) {
  if (!absl::StrContains(text, '_')) return std::nullopt;
  Recognized found;
  size_t tries = 0;
  const bool any = AnyWord(text, [&](size_t at, absl::string_view rest) {
    found = {.clue = {}, .begin = at};
    // Reading stops at the first few verbs, as a stack trace can name many.
    if (!ReadField("verb", rest, found.clue) || ++tries > 8) return false;
    rest = rest.substr(0, kLongestMessage);
    FindNextState(rest, found.clue);
    const size_t start = at - std::min<size_t>(at, 80);
    return FindErrno(rest, found.clue) ||
           FindErrno(text.substr(start, at - start), found.clue) ||
           ConsumePattern(" (:|) (call|has|) (failed|failure|error)", rest) ||
           ConsumePattern("\\(*\\) (:|) failed", rest);
  });
  return any ? std::optional(found) : std::nullopt;
}

}  // namespace

std::vector<Recognized> RecognizeFormats(absl::string_view text) {
  std::vector<Recognized> all;
  FormatScanner scanner(text);
  for (std::optional<FormatMatch> next = scanner.Next(0); next;) {
    FormatMatch match = *next;
    const auto [begin, end] = match.extent;
    next = scanner.Next(end);
    const size_t limit = std::min(next ? next->extent.begin : text.size(),
                                  end + kLongestMessage);
    const absl::string_view message = text.substr(begin, limit - begin);
    bool lacks_details = false;
    for (const absl::string_view detail : match.format->details) {
      if (!detail.empty() && !Find(detail, message, match.clue)) {
        lacks_details = true;
      }
    }
    if (match.clue.call == Where(Verb::kPollCq)) {
      // "Failed to poll CQ: status 12" is about a completion.
      if (auto status = FindAnyStatus(message)) match.clue = status->clue;
    }
    if (match.clue.call) {
      if (match.clue.error == 0) FindErrno(message, match.clue);
      FindNextState(message, match.clue);
    }
    if (match.format->needs_errno && match.clue.call && match.clue.error == 0) {
      continue;
    }
    all.push_back({match.clue, begin, /*by_format=*/true, lacks_details});
  }
  return all;
}

std::vector<Recognized> Recognize(absl::string_view text) {
  std::vector<Recognized> all = RecognizeFormats(text);
  if (!all.empty()) return all;
  std::optional<Recognized> found = FindAnyStatus(text);
  if (!found) found = FindAnyCall(text);
  if (found) all.push_back(*found);
  return all;
}

}  // namespace faultline::faults
