#include "faults/plan/parse.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/plan/rule_parser.h"
#include "faults/plan/validate.h"
#include "faults/plan/words.h"
#include "text/decoder.h"
#include "text/input_file.h"

namespace faultline::faults {
namespace {

constexpr absl::string_view kFlagSource = "--fault";

absl::Status Located(absl::string_view source, int line,
                     const ParseError& error) {
  return absl::InvalidArgumentError(
      absl::StrCat(source, ":", line, ":", error.column, ": ", error.cause));
}

template <typename... Pieces>
ParseError ErrorAt(const Word& word, const Pieces&... pieces) {
  return {word.column, absl::StrCat(pieces...)};
}

// Removes the first line of `text`, whichever way it ends, and returns it.
absl::string_view TakeLine(absl::string_view& text) {
  const absl::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(absl::StartsWith(text, "\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
}

// Gathers one plan from the lines of several sources.
class PlanReader {
 public:
  explicit PlanReader(const ParseOptions& options) : options_(options) {}

  // `source` must outlive the reader.
  absl::Status Read(absl::string_view bytes, absl::string_view source,
                    int first_line = 1) {
    const absl::StatusOr<std::string> decoded = DecodeText(std::string(bytes));
    absl::string_view text = decoded.ok() ? *decoded : bytes;
    if (absl::StartsWith(text, "{\"faultline_trace\"")) {
      return Located(
          source, 1,
          {1, "this is a trace; 'faultline from-trace' makes a plan of it"});
    }
    if (bytes.size() > kMaxPlanBytes) {
      return Located(source, 1,
                     {1, "too large: the limit for a plan is 1 MiB"});
    }
    if (!decoded.ok()) {
      return Located(source, 1, {1, std::string(decoded.status().message())});
    }
    for (int line = first_line; !text.empty(); ++line) {
      if (const auto error = ReadLine(TakeLine(text), source, line)) {
        return Located(source, line, *error);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Plan> Finish() && {
    if (const std::optional<RuleError> error = ValidateMoments(plan_.rules)) {
      const Origin& origin = origins_[error->rule];
      return Located(origin.source, origin.line, origin.parts.Locate(*error));
    }
    return std::move(plan_);
  }

 private:
  struct Origin {
    absl::string_view source;
    int line;
    PartColumns parts;
  };

  std::optional<ParseError> ReadLine(absl::string_view text,
                                     absl::string_view source, int line) {
    const WordList list = SplitWords(text);
    if (list.error || list.words.empty()) return list.error;
    const Word& first = list.words.front();
    if (first.Is("set")) return ReadSettings(list);
    if (first.Is("deterministic") && list.words.size() == 1) {
      plan_.deterministic = true;
      return std::nullopt;
    }
    if (first.Is("choices")) return ReadChoices(list);
    for (const absl::string_view keyword :
         {"faultline-plan", "seed", "device"}) {
      if (!absl::EqualsIgnoreCase(first.text, keyword)) continue;
      if (first.value || list.words.size() != 2 || list.words[1].value) {
        return ErrorAt(list.words.size() > 2 ? list.words[2] : first, "write '",
                       keyword, "', a space and one value");
      }
      if (keyword == "seed") return ReadSeed(list.words[1]);
      if (keyword == "device") return ReadDevice(list.words[1]);
      return ReadVersion(list.words[1]);
    }
    ParsedRule parsed = ParseRuleWords(list);
    if (parsed.error) return parsed.error;
    if (source != kFlagSource) parsed.rule.line = line;
    plan_.rules.push_back(std::move(parsed.rule));
    origins_.push_back({source, line, std::move(parsed.parts)});
    return std::nullopt;
  }

  static std::optional<ParseError> ReadVersion(const Word& word) {
    const std::optional<uint64_t> version = ParseNumber(word.text);
    if (!version || *version == 0) {
      return ErrorAt(word, "expected a version, such as ", kPlanVersion,
                     ", not ", Shown(word.text));
    }
    if (*version <= kPlanVersion) return std::nullopt;
    return ErrorAt(word, "this plan is in format version ", *version,
                   ", but this Faultline reads only up to version ",
                   kPlanVersion, "; use a newer release");
  }

  std::optional<ParseError> ReadSeed(const Word& word) {
    const std::optional<uint64_t> seed = ParseNumber(word.text);
    if (!seed) {
      return ErrorAt(word, "a seed is a whole number below 2^64, not ",
                     Shown(word.text));
    }
    if (plan_.seed && plan_.seed != seed) {
      return ErrorAt(word, "the seed is already ", *plan_.seed);
    }
    plan_.seed = seed;
    return std::nullopt;
  }

  std::optional<ParseError> ReadDevice(const Word& word) {
    std::string device = word.text;
    if (options_.check_device) {
      const absl::Status status = options_.check_device(device);
      if (!status.ok()) return ErrorAt(word, status.message());
    }
    if (!plan_.device.empty() && plan_.device != device) {
      return ErrorAt(word, "the device is already ", Shown(plan_.device));
    }
    plan_.device = std::move(device);
    return std::nullopt;
  }

  std::optional<ParseError> ReadChoices(const WordList& list) {
    auto words = absl::MakeSpan(list.words).subspan(1);
    std::string host;
    if (!words.empty() && words.front().value &&
        absl::EqualsIgnoreCase(words.front().text, "host")) {
      host = *words.front().value;
      words.remove_prefix(1);
    }
    if (words.empty()) {
      return ParseError{list.end_column, "expected numbers, such as 3 0 1"};
    }
    for (const Word& word : words) {
      if (word.value) {
        return ErrorAt(word,
                       "write 'choices', perhaps host=H, and then numbers");
      }
      const std::optional<uint64_t> value = ParseNumber(word.text);
      if (!value || *value > UINT32_MAX) {
        return ErrorAt(word, "a choice is a whole number below 2^32, not ",
                       Shown(word.text));
      }
      plan_.choices[host].push_back(static_cast<uint32_t>(*value));
    }
    return std::nullopt;
  }

  std::optional<ParseError> ReadSettings(const WordList& list) {
    Setting scope;
    std::vector<const Word*> assignments;
    for (const Word& word : absl::MakeSpan(list.words).subspan(1)) {
      if (!word.value) {
        return ErrorAt(word, "expected KEY=VALUE, not ", Shown(word.text));
      }
      const std::string key = absl::AsciiStrToLower(word.text);
      if (key != "host" && key != "dev") {
        assignments.push_back(&word);
        continue;
      }
      std::string& narrowed = key == "host" ? scope.host : scope.dev;
      if (!narrowed.empty()) {
        return ErrorAt(word, Shown(key + "="), " is given twice");
      }
      narrowed = *word.value;
    }
    if (assignments.empty()) {
      return ParseError{list.end_column,
                        "expected a setting, such as memlock=64MiB"};
    }
    for (const Word* word : assignments) {
      Setting setting{scope.host, scope.dev, absl::AsciiStrToLower(word->text),
                      *word->value};
      const absl::Status status = options_.check_setting
                                      ? options_.check_setting(setting)
                                      : absl::OkStatus();
      if (!status.ok()) {
        return ParseError{
            absl::IsNotFound(status) ? word->column : word->value_column,
            std::string(status.message())};
      }
      plan_.settings.push_back(std::move(setting));
    }
    return std::nullopt;
  }

  const ParseOptions& options_;
  Plan plan_;
  std::vector<Origin> origins_;  // One for each rule.
};

}  // namespace

absl::StatusOr<Plan> ParsePlan(absl::string_view text, absl::string_view source,
                               const ParseOptions& options) {
  PlanReader reader(options);
  if (absl::Status status = reader.Read(text, source); !status.ok()) {
    return status;
  }
  return std::move(reader).Finish();
}

absl::StatusOr<Rule> ParseRule(absl::string_view text) {
  const WordList list = SplitWords(text);
  if (list.error) return Located("rule", 1, *list.error);
  if (list.words.empty()) return Located("rule", 1, {1, "expected a rule"});
  ParsedRule parsed = ParseRuleWords(list);
  if (parsed.error) return Located("rule", 1, *parsed.error);
  return std::move(parsed.rule);
}

absl::StatusOr<Plan> LoadPlan(const std::string& path,
                              absl::Span<const std::string> flag_lines,
                              const ParseOptions& options) {
  PlanReader reader(options);
  absl::Status status;
  if (!path.empty()) {
    const absl::StatusOr<std::string> text = ReadInput(path, kMaxPlanBytes);
    if (!text.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot read the plan ", path, ": ", text.status().message()));
    }
    status = reader.Read(*text, path == "-" ? "<stdin>" : path.c_str());
  }
  for (size_t i = 0; i < flag_lines.size() && status.ok(); ++i) {
    status = reader.Read(flag_lines[i], kFlagSource, static_cast<int>(i) + 1);
  }
  if (!status.ok()) return status;
  return std::move(reader).Finish();
}

}  // namespace faultline::faults
