// The `faultline` tool: finds the command and hands over.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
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

std::vector<Command> AllCommands() {
#define FAULTLINE_MAKE(Name) Name##Command(),
  return {FAULTLINE_COMMANDS(FAULTLINE_MAKE)};
#undef FAULTLINE_MAKE
}

int StartDemo(std::vector<std::string> words) {
  std::error_code ignored;
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const std::string installed = folder.parent_path() / "libexec/faultline/demo";
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(installed.c_str(), argv.data());
  if (errno == ENOENT) execv((folder / "demo/demo").c_str(), argv.data());
  absl::FPrintF(stderr,
                "faultline demo: cannot start %s: %s; in a checkout, build "
                "//tools/demo\n",
                installed, std::strerror(errno));
  return kExitBadInput;
}

void PrintOverview(std::FILE* out) {
  absl::FPrintF(
      out,
      "Faultline tests the error paths of RDMA code on a simulated NIC.\n\n");
  absl::FPrintF(out, "  %-22s %s\n", "faultline demo",
                "run the transport's fault matrices, then find a planted bug");
  for (const Command& command : AllCommands()) {
    absl::FPrintF(out, "  %-22s %s\n", command.name, command.summary);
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
  if (words[0] == "demo") return StartDemo(words);
  std::vector<absl::string_view> names = {"demo"};
  const std::vector<Command> commands = AllCommands();
  for (const Command& command : commands) {
    names.push_back(absl::StripPrefix(command.name, "faultline "));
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
