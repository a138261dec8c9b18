#include "tools/runner/run_directory.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/dropin/reports.h"
#include "verbs_sim/remote/protocol.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

using dropin::kViewLibrary;
using sim::remote::SystemError;

// Empty if there is no such file.
std::string RealPath(const std::string& path) {
  std::error_code error;
  return std::filesystem::canonical(path, error);
}

// The variable `name`, with `value` in front of what it holds.
std::string Prefixed(const char* name, absl::string_view value) {
  const char* old = std::getenv(name);
  const bool has_old = old != nullptr && *old != '\0';
  return absl::StrCat(name, "=", value, has_old ? ":" : "", has_old ? old : "");
}

const char* SignalsLibrary(const RunDirectory::Options& options) {
  return options.deterministic ? dropin::kTurnsLibrary
                               : dropin::kCrashesLibrary;
}

}  // namespace

absl::StatusOr<std::string> FindLibraries() {
  const std::string program = RealPath("/proc/self/exe");
  const std::string folder = program.substr(0, program.rfind('/'));
  // Installed; in Bazel's output or runfiles; beside a test of this package.
  const std::array<std::string, 3> places = {
      folder + "/../lib/faultline", folder + "/dropin", folder + "/../dropin"};
  for (const std::string& place : places) {
    if (!RealPath(absl::StrCat(place, "/", kViewLibrary)).empty()) {
      return RealPath(place);
    }
  }
  return absl::NotFoundError(
      absl::StrCat("the drop-in libraries are missing from ", places[0],
                   "; install faultline with `tools/dev install PREFIX`"));
}

absl::StatusOr<std::unique_ptr<RunDirectory>> RunDirectory::Create(
    Options options) {
  const char* wanted = std::getenv("TMPDIR");
  std::string parent = wanted == nullptr ? "" : RealPath(wanted);
  // The dynamic linker splits its lists at these.
  if (parent.empty() || parent.find_first_of(":; $") != parent.npos) {
    parent = "/tmp";
  }
  if (options.cell && access("/dev/shm", W_OK) == 0) parent = "/dev/shm";
  std::string path = parent + "/faultline-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return SystemError(absl::StrCat("make a directory in ", parent));
  }
  std::unique_ptr<RunDirectory> directory(
      new RunDirectory(std::move(path), options));
  absl::Status status = directory->LinkLibraries();
  status.Update(directory->Write(dropin::kNoticeFile, ""));
  status.Update(directory->Write(dropin::kStartedFile, ""));
  if (!status.ok()) return status;
  return directory;
}

RunDirectory::~RunDirectory() { RemoveTree(path_); }

absl::Status RunDirectory::LinkLibraries() const {
  const absl::StatusOr<std::string> folder = FindLibraries();
  if (!folder.ok()) return folder.status();
  absl::Status status;
  const auto link = [&](absl::string_view name, const std::string& target) {
    status.Update(Link(absl::StrCat("lib/", name), target));
  };
  link(kViewLibrary, absl::StrCat(*folder, "/", kViewLibrary));
  link(SignalsLibrary(options_), *folder + "/" + SignalsLibrary(options_));
  if (options_.hardware) {
    link(dropin::kHardwareLibrary, *folder + "/" + dropin::kHardwareLibrary);
  } else {
    link(dropin::kVerbsSoname, *folder + "/" + kVerbsDropin);
    link(dropin::kCmSoname, *folder + "/" + kCmDropin);
    link("libibverbs.so", dropin::kVerbsSoname);
    link("librdmacm.so", dropin::kCmSoname);
  }
  return status;
}

std::string RunDirectory::PathOf(absl::string_view name) const {
  return absl::StrCat(path_, "/", name);
}

std::string RunDirectory::Prepare(absl::string_view name) const {
  const std::filesystem::path path = PathOf(name);
  std::error_code error;  // Making the file itself then fails too.
  std::filesystem::create_directories(path.parent_path(), error);
  return path;
}

absl::Status RunDirectory::Write(absl::string_view name,
                                 absl::string_view text) const {
  const std::string path = Prepare(name);
  const sim::remote::Fd file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid() || write(file.get(), text.data(), text.size()) !=
                           static_cast<ssize_t>(text.size())) {
    return SystemError(absl::StrCat("write ", path));
  }
  return absl::OkStatus();
}

absl::Status RunDirectory::Link(absl::string_view name,
                                const std::string& target) const {
  const std::string path = Prepare(name);
  if (symlink(target.c_str(), path.c_str()) == 0 || errno == EEXIST) {
    return absl::OkStatus();
  }
  return SystemError(absl::StrCat("make ", path));
}

std::vector<std::string> RunDirectory::Environment() const {
  // After what is preloaded already, such as a sanitizer's runtime.
  const char* preloaded = std::getenv("LD_PRELOAD");
  std::vector<std::string> environment = {
      absl::StrCat(sim::remote::kRunVariable, "=", path_),
      Prefixed("LD_LIBRARY_PATH", PathOf("lib")),
      absl::StrCat("LD_PRELOAD=", preloaded == nullptr ? "" : preloaded,
                   preloaded == nullptr ? "" : ":", PathOf("lib/"),
                   kViewLibrary, ":", PathOf("lib/"), SignalsLibrary(options_)),
      // LeakSanitizer can crash on the TLS of a library that dlopen loaded.
      Prefixed("ASAN_OPTIONS",
               "verify_asan_link_order=0:intercept_tls_get_addr=0")};
  // Cells that run side by side have the same process ids and random numbers,
  // and so the same names for their files.
  if (options_.deterministic && options_.cell)
    environment.emplace_back("TMPDIR=/dev/shm");
  // A recent UCX asks the kernel for a route to each peer's GID, and there is
  // none to a simulated one. An older UCX would warn of the setting.
  if (!options_.hardware &&
      std::getenv("UCX_IB_ROCE_REACHABILITY_MODE") == nullptr) {
    environment.emplace_back("UCX_IB_ROCE_REACHABILITY_MODE=all");
    if (std::getenv("UCX_WARN_UNUSED_ENV_VARS") == nullptr) {
      environment.emplace_back("UCX_WARN_UNUSED_ENV_VARS=n");
    }
  }
  return environment;
}

void RemoveTree(const std::string& path) {
  constexpr int kOpenFolders = 16;
  nftw(
      path.c_str(),
      [](const char* entry, const struct stat*, int, FTW*) {
        std::remove(entry);
        return 0;
      },
      kOpenFolders, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace faultline::runner
