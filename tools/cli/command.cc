#include "tools/cli/command.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace faultline::cli {
namespace {

int Refuse(const Command& command, absl::string_view message) {
  absl::FPrintF(stderr, "%s: %s\n", command.usage.name, message);
  return kExitBadInput;
}

// Becomes the command's program. Returns only if it cannot.
int StartProgram(const Command& command, absl::Span<const std::string> words) {
  char self[4096] = {};
  if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
    return Refuse(command, "cannot find its program without /proc/self/exe");
  }
  *std::strrchr(self, '/') = '\0';
  const absl::string_view name = command.program;
  const std::string installed =
      absl::StrCat(self, "/../libexec/faultline/", name);
  const std::string built = absl::StrCat(self, "/", name, "/", name);
  const std::string& path =
      access(built.c_str(), X_OK) == 0 ? built : installed;
  std::vector<const char*> argv = {path.c_str()};
  for (const std::string& word : words) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  execv(path.c_str(), const_cast<char* const*>(argv.data()));
  return Refuse(command,
                absl::StrCat("cannot start ", path, ": ", std::strerror(errno),
                             "; install it with `tools/dev install PREFIX`, or "
                             "in a checkout build //tools/",
                             name));
}

}  // namespace

Words StartUp(int argc, char** argv) {
  // `bazel run` starts us elsewhere, yet relative paths mean the user's folder.
  if (const char* const folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
    if (chdir(folder) != 0) std::perror(folder);
    unsetenv("BUILD_WORKING_DIRECTORY");
  }
  return {argv + 1, argv + argc};
}

int Execute(const Command& command, absl::Span<const std::string> words) {
  if (!command.program.empty()) return StartProgram(command, words);
  const absl::StatusOr<faults::CommandLine> line =
      faults::ParseCommandLine(command.usage, words);
  if (!line.ok()) {
    return Refuse(command, absl::StrCat(line.status().message(), "\nSee '",
                                        command.usage.name, " --help'."));
  }
  if (!line->help.empty()) {
    absl::PrintF("%s", line->help);
    return kExitClean;
  }
  const absl::StatusOr<int> status = command.run(line->operands);
  if (!status.ok()) return Refuse(command, status.status().message());
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return Refuse(command, "cannot write to standard output");
  }
  return *status;
}

}  // namespace faultline::cli
