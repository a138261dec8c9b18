// The files that a host's processes see under /sys/class/infiniband and
// /dev/infiniband.
#ifndef FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_
#define FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/world.h"

namespace faultline::runner {

// Nothing is written until Open, since most programs never look.
class SystemView {
 public:
  // Both must outlive it.
  SystemView(sim::World& world, const RunDirectory& directory)
      : world_(world), directory_(directory) {}

  void Open();
  absl::Status Add(const std::string& host);
  // A port or a device has changed. Files that cannot be written stay as they
  // were; the verbs are still right.
  void Refresh(const std::string& host);
  void RefreshAll();

 private:
  using Files = std::map<std::string, std::string>;  // Texts by their paths.

  absl::Status Write(const std::string& host, Files& written);

  sim::World& world_;
  const RunDirectory& directory_;
  bool is_open_ = false;
  std::map<std::string, Files> hosts_;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_SYSTEM_VIEW_H_
