#include "faults/logs/log_pattern.h"

#include <cassert>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "faults/logs/fields.h"
#include "re2/re2.h"

namespace faultline::faults {
namespace {

constexpr size_t kMostFieldsInPattern = 3;

std::string ExpandPattern(absl::string_view pattern) {
  std::vector<std::pair<std::string, std::string>> groups;
  for (const LogField& field : LogFields()) {
    groups.emplace_back(
        absl::StrCat("{", field.name, "}"),
        absl::StrCat("(?P<", field.name, ">", field.shape, ")"));
  }
  return absl::StrReplaceAll(absl::StrReplaceAll(pattern, groups),
                             {{" ", " *"}, {"...", ".{0,300}?"}});
}

RE2::Options PatternOptions() {
  RE2::Options options(RE2::Latin1);
  options.set_never_capture(true);  // But for the groups that have names.
  return options;
}

}  // namespace

struct LogPattern::Compiled {
  explicit Compiled(const char* pattern)
      : regex(ExpandPattern(pattern), PatternOptions()) {
    for (const auto& [group, name] : regex.CapturingGroupNames()) {
      for (const LogField& field : LogFields()) {
        if (field.name == name) fields.push_back(&field);
      }
    }
    assert(std::cmp_equal(regex.NumberOfCapturingGroups(), fields.size()));
    assert(fields.size() <= kMostFieldsInPattern);
  }

  const RE2 regex;
  std::vector<const LogField*> fields;  // In the order of their groups.
};

const LogPattern::Compiled& LogPattern::compiled() const {
  assert(pattern_ != nullptr);
  std::call_once(once_, [this] { compiled_ = new Compiled(pattern_); });
  return *compiled_;
}

std::optional<TextRange> LogPattern::Find(absl::string_view text,
                                          LoggedFailure& failure,
                                          size_t from) const {
  const auto& [regex, fields] = compiled();
  re2::StringPiece groups[1 + kMostFieldsInPattern];
  while (from < text.size() &&
         regex.Match({text.data(), text.size()}, from, text.size(),
                     RE2::UNANCHORED, groups, 1 + fields.size())) {
    const size_t at = groups[0].data() - text.data();
    bool valid = at == 0 || !absl::ascii_isalpha(text[at - 1]) ||
                 !absl::ascii_isalpha(text[at]);
    LoggedFailure read = failure;
    for (size_t i = 0; valid && i < fields.size(); ++i) {
      valid =
          fields[i]->read({groups[i + 1].data(), groups[i + 1].size()}, read);
    }
    if (valid) {
      failure = read;
      return TextRange{at, at + groups[0].size()};
    }
    from = at + 1;
  }
  return std::nullopt;
}

bool LogPattern::MatchesAllOf(absl::string_view text) const {
  return RE2::FullMatch({text.data(), text.size()}, compiled().regex);
}

}  // namespace faultline::faults
