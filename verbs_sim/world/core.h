// What the NICs and the platforms of one world share.
#ifndef FAULTLINE_VERBS_SIM_WORLD_CORE_H_
#define FAULTLINE_VERBS_SIM_WORLD_CORE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/verbs/trace_event.h"
#include "verbs_sim/world/choices.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/options.h"
#include "verbs_sim/world/origin.h"
#include "verbs_sim/world/scheduler.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// One thread uses a core. It outlives everything that is built on it.
class Core {
 public:
  explicit Core(const WorldOptions& options = {});
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  const WorldOptions& options() const { return options_; }
  Nanos now() const { return scheduler_.now(); }
  Scheduler& scheduler() { return scheduler_; }
  Choices& choices() { return choices_; }

  // Whether code outside the tasks has called libibverbs' own functions, and so
  // must be shown virtual time as tasks are.
  bool main_uses_abi() const { return main_uses_abi_; }
  void set_main_uses_abi() { main_uses_abi_ = true; }

  HostId AddHost(absl::string_view name);
  HostId FindHost(absl::string_view name) const;  // Or kNoHost.
  const std::string& HostName(HostId host) const { return host_names_[host]; }
  int host_count() const { return static_cast<int>(host_names_.size()); }

  // Logs and traces a finding, with the time and the faults before it.
  void Report(Finding finding);
  const std::vector<Finding>& findings() const { return findings_; }
  void OnFinding(std::function<void(const Finding&)> observer);
  // Remembers an injected fault, for later findings to list.
  void NoteFault(std::string description);

  // Ask before building the fields of an event.
  bool tracing() const { return options_.trace != nullptr; }
  void Trace(HostId host, absl::string_view kind,
             absl::Span<const TraceField> fields);

  // The calling code. Allocates nothing unless stacks are captured.
  Origin Here() {
    return {.time = now(),
            .task = scheduler_.current_task_name(),
            .stack = options_.capture_stacks ? CaptureStack() : 0};
  }
  // "by client/main at 12us". The same in every build.
  std::string Describe(const Origin& origin) const;
  // Indented lines for Finding::details; empty if no stack was captured.
  std::string StackOf(const Origin& origin) const;

 private:
  uint32_t CaptureStack();

  WorldOptions options_;
  Choices choices_;
  Scheduler scheduler_;
  bool main_uses_abi_ = false;

  std::deque<std::string> host_names_;
  absl::flat_hash_map<absl::string_view, HostId> host_ids_;

  std::vector<Finding> findings_;
  std::vector<std::function<void(const Finding&)>> finding_observers_;
  std::vector<std::string> faults_;
  int64_t faults_left_out_ = 0;

  std::map<std::vector<void*>, uint32_t> stack_numbers_;
  std::vector<const std::vector<void*>*> stacks_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_CORE_H_
