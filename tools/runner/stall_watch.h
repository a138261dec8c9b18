// Tells when no process of a run can go on by itself: each thread sleeps with
// no time limit, or spins on empty CQs without looking at the clock.
#ifndef FAULTLINE_TOOLS_RUNNER_STALL_WATCH_H_
#define FAULTLINE_TOOLS_RUNNER_STALL_WATCH_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "tools/runner/clients.h"
#include "tools/runner/process_tree.h"
#include "verbs_sim/world/finding.h"

namespace faultline::runner {

// What one process is doing.
struct Activity {
  pid_t pid = 0;
  const ClientProcess* client = nullptr;  // Null unless it is in the run now.
  bool stalled = true;
  bool accepts = false;
  bool reads_input = false;
  bool waits_for_nic = false;  // In a poll, for an event, or by the plan.
  // Of its threads, each once, as TaskWait's `kind` and `what`.
  std::set<std::pair<sim::WaitKind, absl::string_view>> waits;
};

class StallWatch {
 public:
  // Something has happened.
  void Reset() { before_.clear(); }

  // Looks at every process below `root`. Returns for how long all of them have
  // been stalled: zero at the first look, and whenever one is not.
  absl::Duration Look(pid_t root, const std::map<pid_t, ClientProcess>& clients,
                      absl::Duration now);

  // As of the latest look.
  const std::vector<Activity>& activities() const { return activities_; }

 private:
  struct Sample {
    ThreadState state;
    uint64_t empty_polls = 0;
  };

  Activity LookAt(pid_t pid, const ClientProcess* client,
                  std::map<pid_t, Sample>& samples) const;

  std::map<pid_t, Sample> before_;  // By thread, from the start of the stall.
  absl::Duration since_;
  std::vector<Activity> activities_;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_STALL_WATCH_H_
