#include "verbs_sim/objects/process.h"

#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/objects/cluster.h"

namespace faultline::sim::nic {

absl::string_view KindName(ObjectKind kind) {
  static constexpr absl::string_view kNames[kObjectKinds] = {
      "context", "pd", "mr", "mw", "channel", "cq", "srq", "qp", "ah"};
  return kNames[static_cast<int>(kind)];
}

Process::Process(HostKernel& kernel, std::string name, Memory& memory)
    : kernel(kernel),
      cluster(kernel.cluster),
      node(kernel.node),
      name(std::move(name)),
      memory(&memory),
      local(&memory == &LocalMemory()),
      own_pages(local ? nullptr : std::make_unique<PinnedPages>()),
      pages(local ? PinnedPages::Local() : *own_pages) {}

std::string Process::NextName(ObjectKind kind) const {
  return absl::StrCat(node.name, "/", KindName(kind),
                      made[static_cast<size_t>(kind)] + 1);
}

void Process::Trace(absl::string_view kind,
                    std::vector<TraceField> fields) const {
  if (!name.empty()) fields.push_back({"process", name});
  cluster.core().Trace(node.id, kind, fields);
}

}  // namespace faultline::sim::nic
