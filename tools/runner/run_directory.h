// The private directory of one run: its socket, plan, libraries, and each
// host's /sys and /dev.
#ifndef FAULTLINE_TOOLS_RUNNER_RUN_DIRECTORY_H_
#define FAULTLINE_TOOLS_RUNNER_RUN_DIRECTORY_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline::runner {

inline constexpr const char* kVerbsDropin = "libfaultline_verbs.so";
inline constexpr const char* kCmDropin = "libfaultline_cm.so";

// The folder of the drop-in libraries, which it looks for beside this program.
absl::StatusOr<std::string> FindLibraries();

class RunDirectory {
 public:
  struct Options {
    bool hardware = false;
    bool deterministic = false;
    bool cell = false;
  };

  // Makes it in TMPDIR, with links to the drop-in libraries. A cell's is in
  // memory if it can be, since on a disk its files cost more than the run.
  static absl::StatusOr<std::unique_ptr<RunDirectory>> Create(Options options);
  RunDirectory(const RunDirectory&) = delete;
  RunDirectory& operator=(const RunDirectory&) = delete;
  ~RunDirectory();

  const std::string& path() const { return path_; }
  std::string PathOf(absl::string_view name) const;

  // Both make the folders that `name` lies in.
  absl::Status Write(absl::string_view name, absl::string_view text) const;
  absl::Status Link(absl::string_view name, const std::string& target) const;

  // What a command needs in order to load the libraries and join the run.
  std::vector<std::string> Environment() const;

 private:
  RunDirectory(std::string path, Options options)
      : path_(std::move(path)), options_(options) {}

  absl::Status LinkLibraries() const;
  std::string Prepare(absl::string_view name) const;

  std::string path_;
  Options options_;
};

// Follows no link.
void RemoveTree(const std::string& path);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_RUN_DIRECTORY_H_
