// The `faultline` tool: finds the command and hands over.
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "faults/plan/words.h"
#include "tools/cli/commands.h"
#include "transport/platform/version.h"

namespace faultline::cli {
namespace {

void PrintOverview(std::FILE* out) {
  absl::FPrintF(
      out,
      "Faultline tests the error paths of RDMA code on a simulated NIC.\n\n");
  for (const Command& command : AllCommands()) {
    absl::FPrintF(out, "  %-22s %s\n", command.usage.name,
                  command.usage.summary);
  }
  absl::FPrintF(out,
                "\n'faultline COMMAND --help' gives flags and an example, and\n"
                "'faultline --version' the version.\n"
                "Exit status: 0 clean, 1 a finding, 2 bad usage or input.\n");
}

int Main(std::vector<std::string> words) {
  if (words.empty()) {
    PrintOverview(stderr);
    return kExitBadInput;
  }
  if (words[0] == "help" && words.size() > 1) words = {words[1], "--help"};
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    PrintOverview(stdout);
    return kExitClean;
  }
  if (words[0] == "--version") {
    absl::PrintF("faultline %s\n", kVersion);
    return kExitClean;
  }
  std::vector<absl::string_view> names;
  const std::vector<Command> commands = AllCommands();
  for (const Command& command : commands) {
    names.push_back(absl::StripPrefix(command.usage.name, "faultline "));
    if (names.back() == words[0]) {
      return Execute(command, absl::MakeConstSpan(words).subspan(1));
    }
  }
  absl::FPrintF(stderr, "faultline: %s\nSee 'faultline --help'.\n",
                faults::UnknownWord("command", words[0], names));
  return kExitBadInput;
}

}  // namespace
}  // namespace faultline::cli

int main(int argc, char** argv) {
  return faultline::cli::Main(faultline::cli::StartUp(argc, argv));
}
