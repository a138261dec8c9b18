#include "faults/logs/pattern.h"

#include <cstring>

#include "absl/strings/ascii.h"

namespace faultline::faults {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;

// Removes `pattern` up to and including `close`, and returns what was inside.
absl::string_view TakeEnclosed(absl::string_view& pattern, char close) {
  const absl::string_view inside = pattern.substr(1, pattern.find(close) - 1);
  pattern.remove_prefix(inside.size() + 2);
  return inside;
}

// The plain text with which every match of `pattern` starts.
absl::string_view LeadOf(absl::string_view pattern) {
  const char* const start = pattern.data();
  const char* const limit = start + pattern.size();
  const char* end = start;
  while (end != limit && std::strchr(" (*{\\", *end) == nullptr) ++end;
  return {start, static_cast<size_t>(end - start)};
}

bool ConsumeChoice(absl::string_view choices, absl::string_view rest,
                   absl::string_view& text, FieldReader fields) {
  while (true) {
    const size_t bar = choices.find('|');
    absl::string_view attempt = text;
    if (ConsumePattern(choices.substr(0, bar), attempt, fields) &&
        ConsumePattern(rest, attempt, fields)) {
      text = attempt;
      return true;
    }
    if (bar == kNowhere) return false;
    choices.remove_prefix(bar + 1);
  }
}

bool ConsumeAfterSkip(absl::string_view rest, absl::string_view& text,
                      FieldReader fields) {
  const absl::string_view lead = LeadOf(rest);
  const absl::string_view window = text.substr(0, kLongestSkip + lead.size());
  for (size_t skip = FindText(window, lead); skip != kNowhere;
       skip = FindText(window, lead, skip + 1)) {
    absl::string_view attempt = text.substr(skip);
    if (ConsumePattern(rest, attempt, fields)) {
      text = attempt;
      return true;
    }
  }
  return false;
}

}  // namespace

size_t FindText(absl::string_view text, absl::string_view part, size_t from) {
  if (from > text.size()) return kNowhere;
  if (part.empty()) return from;
  if (from == text.size()) return kNowhere;
  const void* found =
      memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere
                          : static_cast<const char*>(found) - text.data();
}

bool ConsumePattern(absl::string_view pattern, absl::string_view& text,
                    FieldReader fields) {
  absl::string_view rest = text;
  while (!pattern.empty()) {
    const char next = pattern.front();
    if (next == '*') {
      if (!ConsumeAfterSkip(pattern.substr(1), rest, fields)) return false;
      break;
    }
    if (next == '(') {
      const absl::string_view choices = TakeEnclosed(pattern, ')');
      if (!ConsumeChoice(choices, pattern, rest, fields)) return false;
      break;
    }
    if (next == '{') {
      if (!fields(TakeEnclosed(pattern, '}'), rest)) return false;
      continue;
    }
    if (next == '\\') pattern.remove_prefix(1);
    if (next == ' ') {
      while (!rest.empty() && rest.front() == ' ') rest.remove_prefix(1);
    } else if (!rest.empty() && rest.front() == pattern.front()) {
      rest.remove_prefix(1);
    } else {
      return false;
    }
    pattern.remove_prefix(1);
  }
  text = rest;
  return true;
}

bool ConsumePattern(absl::string_view pattern, absl::string_view& text) {
  return ConsumePattern(
      pattern, text,
      [](absl::string_view, absl::string_view&) { return false; });
}

std::optional<Extent> FindPattern(absl::string_view pattern,
                                  absl::string_view text, FieldReader fields) {
  const absl::string_view lead = LeadOf(pattern);
  for (size_t at = FindText(text, lead); at != kNowhere;
       at = FindText(text, lead, at + 1)) {
    if (at > 0 && absl::ascii_isalpha(text[at - 1]) &&
        absl::ascii_isalpha(lead.front())) {
      continue;
    }
    absl::string_view rest = text.substr(at);
    if (ConsumePattern(pattern, rest, fields)) {
      return Extent{at, text.size() - rest.size()};
    }
  }
  return std::nullopt;
}

}  // namespace faultline::faults
