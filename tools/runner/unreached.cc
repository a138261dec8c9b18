#include "tools/runner/unreached.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "tools/dropin/reports.h"
#include "tools/runner/linkage.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

std::string InPath(absl::string_view program) {
  const char* folders = std::getenv("PATH");
  if (folders == nullptr || absl::StrContains(program, '/')) {
    return std::string(program);
  }
  for (const absl::string_view folder : absl::StrSplit(folders, ':')) {
    std::string path =
        absl::StrCat(folder.empty() ? "." : folder, "/", program);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "";
}

bool ChangesIdentity(const std::string& path) {
  struct stat file = {};
  return stat(path.c_str(), &file) == 0 &&
         (((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
          ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()));
}

// Empty if nothing stands in the program's way.
std::string ObstacleOf(const std::string& path, const Linkage& linkage,
                       bool lost_environment, bool hardware) {
  if (!linkage.has_interpreter) {
    return "is linked statically, so it cannot load the drop-in";
  }
  if (ChangesIdentity(path)) {
    return "is setuid or setgid, so the dynamic linker ignores the drop-in";
  }
  if (lost_environment) {
    return "was started without the run's FAULTLINE_RUN or LD_PRELOAD; pass on "
           "both, and LD_LIBRARY_PATH";
  }
  const std::set<std::string> unknown = UnknownVersions(linkage.versions);
  if (hardware || unknown.empty()) return "";
  return absl::StrCat("needs ", absl::StrJoin(unknown, " and "),
                      ", which the drop-in does not have");
}

}  // namespace

std::vector<std::string> ExplainUnreached(const RunRequest& request,
                                          const RunDirectory& directory,
                                          bool any_reached) {
  const std::string listed =
      sim::remote::ReadSmallFile(directory.PathOf(dropin::kStartedFile));
  std::set<std::string> started =
      absl::StrSplit(listed, '\0', absl::SkipEmpty());
  started.insert(dropin::kKeptEnvironment + request.command[0]);

  std::set<std::string> reasons;
  for (const std::string& entry : started) {
    const std::string path = InPath(absl::string_view(entry).substr(1));
    const std::optional<Linkage> linkage = ReadLinkage(path);
    if (!linkage || (any_reached && linkage->versions.empty())) continue;
    const std::string obstacle = ObstacleOf(
        path, *linkage, entry[0] == dropin::kLostEnvironment, request.hardware);
    if (!obstacle.empty()) reasons.insert(absl::StrCat(path, " ", obstacle));
  }
  std::vector<std::string> notes(reasons.begin(), reasons.end());
  if (!any_reached) {
    notes.emplace_back(request.hardware
                           ? "no process called a verb through --hardware"
                           : "no process reached the simulated NIC");
  }
  return notes;
}

}  // namespace faultline::runner
