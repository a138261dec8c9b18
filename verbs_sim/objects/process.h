// The processes of a host, which own the objects that they make.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_PROCESS_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_PROCESS_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "transport/verbs/handle_kind.h"
#include "transport/verbs/trace_event.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/checks/pinned_pages.h"
#include "verbs_sim/fabric/topology.h"
#include "verbs_sim/objects/memory.h"
#include "verbs_sim/objects/object_info.h"

namespace faultline::sim::nic {

class Cluster;
struct HostKernel;
struct Object;

inline constexpr uint64_t kPageBytes = 4096;

using ObjectList = std::list<std::shared_ptr<Object>>;

struct Process {
  Process(HostKernel& kernel, std::string name, Memory& memory);

  // What its next object of this kind will be called.
  std::string NextName(ObjectKind kind) const;
  // Writes a trace event of its host.
  void Trace(absl::string_view kind, std::vector<TraceField> fields) const;
  // The objects that are its own to destroy, newest first. Closing a context
  // does not exempt what was made through it. With `forgiving`, nor is anything
  // that the plan has once refused to destroy, or that such an object holds.
  std::vector<const Object*> Owed(bool forgiving) const;
  // Reports those objects. Without `all`, only those whose destroy the
  // simulator has refused by itself.
  void ReportLeaks(bool all) const;

  HostKernel& kernel;
  Cluster& cluster;
  Node& node;
  std::string name;     // Empty for a host's first.
  std::string program;  // So is this.
  Memory* memory;       // Null once it has ended.
  bool local;           // Whether `memory` is this process's own.
  std::unique_ptr<PinnedPages> own_pages;
  PinnedPages& pages;
  uint64_t locked_bytes = 0;
  std::array<int, internal::kHandleKinds> made = {};
  ObjectList objects;  // Those not yet destroyed, oldest first.
  std::vector<std::vector<ibv_device*>> device_lists;  // Not yet freed.
  std::unique_ptr<Verbs> verbs;                        // Its table.
};

// What the processes of one host share.
struct HostKernel {
  Cluster& cluster;
  Node& node;
  RefusalText last_refusal;  // For Fabric::LastRefusal.
  std::vector<std::unique_ptr<Process>> processes;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_PROCESS_H_
