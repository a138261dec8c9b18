#include "tools/runner/unreached.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "tools/dropin/reports.h"
#include "tools/runner/linkage.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

constexpr const char* kCxxLibrary = "libstdc++.so.6";
constexpr const char* kLostItsEnvironment =
    "was started without the run's FAULTLINE_RUN or LD_PRELOAD; pass on both, "
    "and LD_LIBRARY_PATH";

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

// Once it has lost the run's environment, what it starts is not listed.
bool IsScriptOrShell(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  for (const char* shell : {"sh", "bash", "dash", "ksh", "zsh"}) {
    if (name == shell) return access(path.c_str(), X_OK) == 0;
  }
  const sim::remote::Fd file(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 2> start = {};
  return pread(file.get(), start.data(), start.size(), 0) > 0 &&
         start == std::array{'#', '!'};
}

// The first file `name` in `folders`, or an empty path.
std::string FirstIn(const std::vector<std::string>& folders, const char* name) {
  for (const std::string& folder : folders) {
    std::string path = absl::StrCat(folder, "/", name);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return "";
}

// Where this process got a library from.
std::filesystem::path LoadedFrom(const char* soname) {
  void* library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return {};
  const link_map* loaded = nullptr;
  const bool known = dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0;
  std::filesystem::path path = known ? loaded->l_name : "";
  dlclose(library);
  return path;
}

absl::string_view VariableOrEmpty(const char* name) {
  return absl::NullSafeStringView(std::getenv(name));
}

// A process has one libstdc++, and the program's choice comes before the
// drop-in's. Empty unless that lacks a version that the drop-in needs.
std::string OldCxxLibraryOf(const Linkage& program) {
  if (program.cxx_versions.empty() ||
      absl::StrContains(VariableOrEmpty("LD_PRELOAD"), "libstdc++")) {
    return "";
  }
  std::vector<std::string> folders = program.rpath;
  for (const absl::string_view folder : absl::StrSplit(
           VariableOrEmpty("LD_LIBRARY_PATH"), ':', absl::SkipEmpty())) {
    folders.emplace_back(folder);
  }
  folders.insert(folders.end(), program.runpath.begin(), program.runpath.end());
  folders.push_back(LoadedFrom("libc.so.6").parent_path());
  const std::string path = FirstIn(folders, kCxxLibrary);
  const std::optional<Linkage> theirs = ReadLinkage(path);
  const std::optional<Linkage> dropin = ReadLinkage(
      absl::StrCat(FindLibraries().value_or(""), "/", kVerbsDropin));
  if (!theirs || !dropin) return "";
  for (const std::string& version : dropin->cxx_versions) {
    if (theirs->cxx_versions.contains(version)) continue;
    return absl::StrCat("loads ", path, ", which lacks the ", version,
                        " that the drop-in needs; set LD_PRELOAD=",
                        LoadedFrom(kCxxLibrary).string(),
                        " for faultline, or build faultline with the "
                        "program's compiler");
  }
  return "";
}

// Empty if nothing stands in the program's way, or if it seems to have no use
// for the NIC that another process reached.
std::string ObstacleOf(const std::string& path, char mark, bool hardware,
                       bool any_reached) {
  const bool lost =
      mark == dropin::kLostEnvironment ||
      (mark == dropin::kLostPreload && (hardware || !any_reached));
  if (lost && IsScriptOrShell(path)) return kLostItsEnvironment;
  const std::optional<Linkage> linkage = ReadLinkage(path);
  if (!linkage || (any_reached && linkage->versions.empty())) return "";
  if (!linkage->has_interpreter) {
    return "is linked statically, so it cannot load the drop-in";
  }
  if (ChangesIdentity(path)) {
    return "is setuid or setgid, so the dynamic linker ignores the drop-in";
  }
  // LD_LIBRARY_PATH is enough, unless a DT_RPATH comes before it.
  if (lost || (mark == dropin::kLostPreload &&
               !FirstIn(linkage->rpath, dropin::kVerbsSoname).empty())) {
    return kLostItsEnvironment;
  }
  const std::set<std::string> unknown = UnknownVersions(linkage->versions);
  if (!hardware && !unknown.empty()) {
    return absl::StrCat("needs ", absl::StrJoin(unknown, " and "),
                        ", which the drop-in does not have");
  }
  return any_reached ? "" : OldCxxLibraryOf(*linkage);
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
    const std::string obstacle =
        ObstacleOf(path, entry[0], request.hardware, any_reached);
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
