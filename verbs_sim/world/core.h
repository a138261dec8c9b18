// What the NICs and the platforms of one world share.
#ifndef FAULTLINE_VERBS_SIM_WORLD_CORE_H_
#define FAULTLINE_VERBS_SIM_WORLD_CORE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "stacks/stack_table.h"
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
  // Only adds those.
  void AddCircumstances(Finding& finding) const;
  const std::vector<Finding>& findings() const { return findings_; }
  void OnFinding(std::function<void(const Finding&)> observer);
  // Remembers an injected fault, for later findings to list. `call` names the
  // caller's own call, if that is what got it.
  void NoteFault(std::string description, absl::string_view call = {});
  int64_t fault_count() const { return std::ssize(faults_) + faults_left_out_; }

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

  // Numbers the caller's stack, whatever the options say.
  uint32_t CaptureStack();
  stacks::StackTable& stacks() { return stacks_; }
  // Both do nothing if there is no such stack.
  void AddStack(Finding& finding, std::string title, const Origin& origin,
                FindingStack::Use use = FindingStack::Use::kShown) const;
  void AddCallersStack(Finding& finding, std::string title,
                       FindingStack::Use use);

  // For a world whose callers are other processes. `addresses` gives those of
  // the thread that is being served; without `urgent`, only if that is cheap.
  void SetRemoteCaller(std::function<std::string(bool urgent)> addresses) {
    remote_caller_ = std::move(addresses);
  }
  bool captures_tasks() const {
    return options_.capture_stacks && !remote_caller_;
  }
  // Leaves DescribeStacks to whoever takes the findings. A search does it in
  // the one process that lasts, which reads the debug information once.
  void DeferSymbols() { defers_symbols_ = true; }
  bool defers_symbols() const { return defers_symbols_; }

 private:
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

  stacks::StackTable stacks_;
  std::function<std::string(bool)> remote_caller_;
  std::vector<FindingStack> fault_stacks_;  // The first few that differ.
  bool defers_symbols_ = false;
};

// Puts the finding's stacks, in words, at the start of its details.
void DescribeStacks(Finding& finding);

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_CORE_H_
