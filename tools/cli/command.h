// What every command of the `faultline` tool is built from.
#ifndef FAULTLINE_TOOLS_CLI_COMMAND_H_
#define FAULTLINE_TOOLS_CLI_COMMAND_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace faultline::cli {

inline constexpr int kExitClean = 0;
inline constexpr int kExitFinding = 1;
inline constexpr int kExitBadInput = 2;

struct Flag {
  absl::string_view name;   // Without the dashes.
  absl::string_view value;  // "FILE"; empty for a switch.
  absl::string_view help;
  bool repeats = false;
};

enum class Operands : uint8_t {
  kNone,
  kOne,
  kOneOrMore,
  kCommand,  // Everything from "--" or from the first operand on.
};

class Arguments;

struct Command {
  absl::string_view name;     // As the user types it: "faultline check".
  absl::string_view summary;  // One line, in lower case.
  std::vector<Flag> flags;
  Operands operands = Operands::kNone;
  absl::string_view operand_name;  // "PLAN".
  absl::string_view example;
  // Returns the exit status. An error is printed, and exits with kExitBadInput.
  absl::StatusOr<int> (*run)(const Arguments&) = nullptr;
};

// A command line that fits a Command. Flags take "--name=VALUE" or
// "--name VALUE".
class Arguments {
 public:
  static absl::StatusOr<Arguments> Parse(const Command& command,
                                         absl::Span<const std::string> words);

  bool Has(absl::string_view flag) const { return Value(flag).has_value(); }
  std::optional<std::string> Value(absl::string_view flag) const;
  std::vector<std::string> Values(absl::string_view flag) const;
  absl::StatusOr<uint64_t> Number(absl::string_view flag, uint64_t fallback,
                                  uint64_t least = 0,
                                  uint64_t most = UINT64_MAX) const;
  // Above zero.
  absl::StatusOr<absl::Duration> Duration(absl::string_view flag,
                                          absl::Duration fallback) const;

  const std::vector<std::string>& operands() const { return operands_; }

 private:
  struct Given {
    std::string flag;
    std::string value;
  };

  // Takes one flag, and its value, off the front of `words`.
  absl::Status TakeFlag(const Command& command,
                        absl::Span<const std::string>& words);

  std::vector<Given> given_;
  std::vector<std::string> operands_;
};

std::string Help(const Command& command);

// The first thing that a main does. Returns the words after the program's name.
std::vector<std::string> StartUp(int argc, char** argv);

// Parses `words`, answers --help, runs the command and prints its error.
// Returns the exit status.
int Execute(const Command& command, absl::Span<const std::string> words);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_COMMAND_H_
