#include "verbs_sim/objects/leaks.h"

#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "verbs_sim/objects/context.h"

namespace faultline::sim::nic {
namespace {

bool CannotBeDestroyed(const Object& object) {
  if (object.life == Lifecycle::kDestroying) return true;
  // Only libibverbs' own calls still work on a dead device.
  if (object.device.dead && object.kind != ObjectKind::kContext &&
      object.kind != ObjectKind::kChannel &&
      !object.context->allows_disassociated_destroy &&
      !object.profile().allow_disassoc_destroy) {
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

}  // namespace

void ReportLeaks(const Process& process) {
  if (process.node.crashed) return;
  std::set<const Object*> exempt;  // Never iterated.
  for (const std::shared_ptr<Object>& object : process.objects) {
    if (object->leak_suppressed || CannotBeDestroyed(*object)) {
      Exempt(*object, exempt);
    }
  }
  // A child is usually why its parents are left, so it comes first.
  for (auto at = process.objects.rbegin(); at != process.objects.rend(); ++at) {
    const Object& object = **at;
    if (exempt.contains(&object)) continue;
    object.Report({.kind = FindingKind::kLeak,
                   .message = absl::StrCat(
                       object.Describe(), ", was never destroyed",
                       object.alive() ? "" : " before its context was closed"),
                   .check = "leak"});
  }
}

}  // namespace faultline::sim::nic
