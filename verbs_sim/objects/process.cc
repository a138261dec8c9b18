#include "verbs_sim/objects/process.h"

#include <cstddef>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/objects/cluster.h"
#include "verbs_sim/objects/object.h"

namespace faultline::sim::nic {
namespace {

bool CannotBeDestroyed(const Object& object) {
  if (object.life == Lifecycle::kDestroying) return true;
  // Only libibverbs' own calls still work on a dead device.
  if (object.kind != ObjectKind::kContext &&
      object.kind != ObjectKind::kChannel && object.WentWithDevice()) {
    return true;
  }
  return object.cluster.faults != nullptr &&
         object.cluster.faults->RefusesDestroy(object.Info());
}

void Exempt(const Object& object, std::set<const Object*>& exempt) {
  if (!exempt.insert(&object).second) return;
  for (const std::shared_ptr<Object>& parent : object.parents) {
    Exempt(*parent, exempt);
  }
}

void AddRefusal(const Core& core, const RefusedDestroy& refusal,
                Finding& leak) {
  leak.check = "refused-destroy";
  leak.operation = std::string(InfoOf(refusal.verb).name);
  absl::StrAppend(&leak.message, "\n  ", leak.operation, " ",
                  core.Describe(refusal.origin),
                  " gave EBUSY: ", refusal.reason);
  core.AddStack(leak, leak.operation + " was refused at", refusal.origin,
                FindingStack::Use::kLines);
  core.AddStack(leak, refusal.blocker + ", in its way, was made at",
                refusal.blocker_made, FindingStack::Use::kLines);
}

}  // namespace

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
  cluster.core.Trace(node.id, kind, fields);
}

std::vector<const Object*> Process::Owed(bool forgiving) const {
  std::vector<const Object*> owed;
  if (node.crashed) return owed;
  std::set<const Object*> exempt;  // Never iterated.
  for (const std::shared_ptr<Object>& object : objects) {
    if (object->leak_suppressed || CannotBeDestroyed(*object) ||
        (forgiving && object->refused_by_plan)) {
      Exempt(*object, exempt);
    }
  }
  // A child is usually why its parents are left, so it comes first.
  for (auto at = objects.rbegin(); at != objects.rend(); ++at) {
    if (!exempt.contains(at->get())) owed.push_back(at->get());
  }
  return owed;
}

void Process::ReportLeaks(bool all) const {
  for (const Object* object : Owed(/*forgiving=*/!all)) {
    const RefusedDestroy* const refusal = object->refusal.get();
    if (refusal == nullptr && !all) continue;
    Finding leak = {
        .kind = FindingKind::kLeak,
        .message = absl::StrCat(
            object->Describe(), ", was never destroyed",
            object->alive() ? "" : " before its context was closed"),
        .check = object->refused_by_plan ? "dropped-after-fault" : "leak"};
    if (refusal != nullptr) AddRefusal(cluster.core, *refusal, leak);
    object->Report(std::move(leak));
  }
}

}  // namespace faultline::sim::nic
