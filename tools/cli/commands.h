// The commands of the `faultline` tool.
#ifndef FAULTLINE_TOOLS_CLI_COMMANDS_H_
#define FAULTLINE_TOOLS_CLI_COMMANDS_H_

#include <vector>

#include "tools/cli/command.h"

namespace faultline::cli {

Command CheckCommand();
Command RunCommand();
Command SweepCommand();
Command ShrinkCommand();
Command FromLogCommand();
Command FromTraceCommand();
Command ReplayCommand();
Command ReportCommand();
Command DoctorCommand();
Command CalibrateCommand();
Command PerfCommand();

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

// In the order that --help lists them.
inline std::vector<Command> AllCommands() {
  return {DemoCommand(),      CheckCommand(),     RunCommand(),
          SweepCommand(),     ShrinkCommand(),    FromLogCommand(),
          FromTraceCommand(), ReplayCommand(),    ReportCommand(),
          DoctorCommand(),    CalibrateCommand(), PerfCommand()};
}

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_COMMANDS_H_
