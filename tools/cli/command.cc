#include "tools/cli/command.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/words.h"

namespace faultline::cli {
namespace {

constexpr absl::string_view kHelpFlag = "help";

absl::Status CheckOperands(const Command& command,
                           const std::vector<std::string>& operands) {
  if (command.operands != Operands::kNone && operands.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(command.operand_name, " is missing"));
  }
  const size_t most = command.operands == Operands::kNone  ? 0
                      : command.operands == Operands::kOne ? 1
                                                           : operands.size();
  if (operands.size() > most) {
    return absl::InvalidArgumentError(
        absl::StrCat("unexpected argument '", operands[most], "'"));
  }
  return absl::OkStatus();
}

std::string Spelling(const Flag& flag) {
  return absl::StrCat("--", flag.name, flag.value.empty() ? "" : "=",
                      flag.value);
}

absl::Status UnknownFlag(const Command& command, absl::string_view spelled) {
  std::vector<std::string> known;
  for (const Flag& flag : command.flags) {
    known.push_back(absl::StrCat("--", flag.name));
  }
  const std::vector<absl::string_view> valid(known.begin(), known.end());
  return absl::InvalidArgumentError(
      faults::UnknownWord("flag", spelled, valid));
}

}  // namespace

absl::Status Arguments::TakeFlag(const Command& command,
                                 absl::Span<const std::string>& words) {
  const absl::string_view word = words.front();
  words.remove_prefix(1);
  const size_t equals = word.find('=');
  const absl::string_view spelled = word.substr(0, equals);
  const auto flag = std::find_if(
      command.flags.begin(), command.flags.end(), [&](const Flag& known) {
        return absl::StrCat("--", known.name) == spelled;
      });
  if (flag == command.flags.end()) {
    return UnknownFlag(command, spelled);
  }
  if (!flag->repeats && Has(flag->name)) {
    return absl::InvalidArgumentError(absl::StrCat(spelled, " is given twice"));
  }
  std::string value;
  if (equals != absl::string_view::npos) {
    if (flag->value.empty())
      return absl::InvalidArgumentError(
          absl::StrCat(spelled, " takes no value"));
    value = std::string(word.substr(equals + 1));
  } else if (!flag->value.empty() && !words.empty() &&
             !absl::StartsWith(words.front(), "--")) {
    value = words.front();
    words.remove_prefix(1);
  }
  if (!flag->value.empty() && value.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(spelled, " needs a value: ", Spelling(*flag)));
  }
  given_.push_back({std::string(flag->name), std::move(value)});
  return absl::OkStatus();
}

absl::StatusOr<Arguments> Arguments::Parse(
    const Command& command, absl::Span<const std::string> words) {
  Arguments parsed;
  while (!words.empty()) {
    const std::string& word = words.front();
    if (word == "--") {
      words.remove_prefix(1);
      break;
    }
    if (word == "--help" || word == "-h") {
      parsed.given_.push_back({std::string(kHelpFlag), ""});
      return parsed;
    }
    if (word.size() > 1 && word[0] == '-') {
      if (absl::Status taken = parsed.TakeFlag(command, words); !taken.ok())
        return taken;
    } else if (command.operands == Operands::kCommand) {
      break;
    } else {
      parsed.operands_.push_back(word);
      words.remove_prefix(1);
    }
  }
  parsed.operands_.insert(parsed.operands_.end(), words.begin(), words.end());
  if (absl::Status fits = CheckOperands(command, parsed.operands_); !fits.ok())
    return fits;
  return parsed;
}

std::vector<std::string> Arguments::Values(absl::string_view flag) const {
  std::vector<std::string> values;
  for (const Given& given : given_) {
    if (given.flag == flag) values.push_back(given.value);
  }
  return values;
}

std::optional<std::string> Arguments::Value(absl::string_view flag) const {
  std::vector<std::string> values = Values(flag);
  if (values.empty()) return std::nullopt;
  return std::move(values.back());
}

absl::StatusOr<uint64_t> Arguments::Number(absl::string_view flag,
                                           uint64_t fallback, uint64_t least,
                                           uint64_t most) const {
  const std::optional<std::string> text = Value(flag);
  if (!text) return fallback;
  uint64_t number = 0;
  if (absl::SimpleAtoi(*text, &number) && number >= least && number <= most)
    return number;
  return absl::InvalidArgumentError(
      absl::StrCat("--", flag, " takes a whole number from ", least, " to ",
                   most, ", not '", *text, "'"));
}

absl::StatusOr<absl::Duration> Arguments::Duration(
    absl::string_view flag, absl::Duration fallback) const {
  const std::optional<std::string> text = Value(flag);
  if (!text) return fallback;
  absl::Duration duration;
  if (absl::ParseDuration(*text, &duration) && duration > absl::ZeroDuration())
    return duration;
  return absl::InvalidArgumentError(absl::StrCat(
      "--", flag, " takes a duration such as 500ms or 30s, not '", *text, "'"));
}

std::string Help(const Command& command) {
  const bool is_command = command.operands == Operands::kCommand;
  std::string text = absl::StrCat(command.name, ": ", command.summary,
                                  "\n\nUsage: ", command.name,
                                  command.flags.empty() ? "" : " [FLAG]...");
  if (command.operands != Operands::kNone) {
    absl::StrAppend(&text, is_command ? " -- " : " ", command.operand_name,
                    command.operands == Operands::kOne ? "" : "...");
  }
  absl::StrAppend(&text, command.flags.empty() ? "\n" : "\n\n");
  for (const Flag& flag : command.flags) {
    absl::StrAppendFormat(&text, "  %-22s %s\n", Spelling(flag), flag.help);
  }
  absl::StrAppend(&text, "\nExample:\n  ", command.example, "\n");
  return text;
}

std::vector<std::string> StartUp(int argc, char** argv) {
  // `bazel run` starts us elsewhere, yet relative paths mean the user's folder.
  if (const char* const folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
    if (chdir(folder) != 0) std::perror(folder);
    unsetenv("BUILD_WORKING_DIRECTORY");
  }
  return {argv + 1, argv + argc};
}

int Execute(const Command& command, absl::Span<const std::string> words) {
  const absl::StatusOr<Arguments> arguments = Arguments::Parse(command, words);
  if (!arguments.ok()) {
    absl::FPrintF(stderr, "%s: %s\nSee '%s --help'.\n", command.name,
                  arguments.status().message(), command.name);
    return kExitBadInput;
  }
  if (arguments->Has(kHelpFlag)) {
    absl::PrintF("%s", Help(command));
    return kExitClean;
  }
  const absl::StatusOr<int> status = command.run(*arguments);
  if (!status.ok()) {
    absl::FPrintF(stderr, "%s: %s\n", command.name, status.status().message());
    return kExitBadInput;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    absl::FPrintF(stderr, "%s: cannot write to standard output\n",
                  command.name);
    return kExitBadInput;
  }
  return *status;
}

}  // namespace faultline::cli
