// The commands of the `faultline` tool.
#ifndef FAULTLINE_TOOLS_CLI_COMMANDS_H_
#define FAULTLINE_TOOLS_CLI_COMMANDS_H_

#include "tools/cli/command.h"

// In the order that --help lists them. X(Check) stands for CheckCommand().
// clang-format off
#define FAULTLINE_COMMANDS(X) \
  /* Plans. */ \
  X(Demo) \
  X(Check) \
  \
  /* Stock programs. */ \
  X(Run) \
  X(Sweep) \
  X(Shrink) \
  \
  /* Incidents. */ \
  X(FromLog) \
  X(FromTrace) \
  X(Replay) \
  X(Report) \
  \
  /* This machine. */ \
  X(Doctor)
// clang-format on

namespace faultline::cli {

#define FAULTLINE_DECLARE(Name) Command Name##Command();
FAULTLINE_COMMANDS(FAULTLINE_DECLARE)
#undef FAULTLINE_DECLARE

// The demo links GoogleTest, tests/ and examples/, which the tool must not. Its
// flags and its code are in tools/demo.
inline Command DemoCommand() {
  return {
      .usage =
          {.name = "faultline demo",
           .summary =
               "run the transport's fault matrices, then find a planted bug"},
      .program = "demo"};
}

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_COMMANDS_H_
