// What every command of the `faultline` tool, and `multinode`, is built from.
#ifndef FAULTLINE_TOOLS_CLI_COMMAND_H_
#define FAULTLINE_TOOLS_CLI_COMMAND_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/flags/command_line.h"

namespace faultline::cli {

inline constexpr int kExitClean = 0;
inline constexpr int kExitFinding = 1;
inline constexpr int kExitBadInput = 2;

using faults::Flag;
using faults::Into;
using faults::Operands;
using Words = std::vector<std::string>;

struct Command {
  faults::Usage usage;
  // Owns what the flags write to. Returns the exit status; an error is printed,
  // and exits with kExitBadInput.
  std::function<absl::StatusOr<int>(const Words& operands)> run;
  // If set, this program of ours gets the words, in place of the above.
  absl::string_view program;
};

// The first thing that a main does. Returns the words after the program's name.
Words StartUp(int argc, char** argv);

// Parses `words`, answers --help, runs the command and prints its error.
// Returns the exit status.
int Execute(const Command& command, absl::Span<const std::string> words);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_COMMAND_H_
