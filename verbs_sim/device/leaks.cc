#include "verbs_sim/device/leaks.h"

#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/objects.h"

namespace faultline::sim::nic {
namespace {

bool CannotBeDestroyed(const Object& object) {
  if (object.life == Life::kDying) return true;
  // Only libibverbs' own calls still work on a dead device.
  if (object.device.dead && object.kind != ObjectKind::kContext &&
      object.kind != ObjectKind::kChannel &&
      !object.context->allows_disassociated_destroy &&
      !object.profile().allow_disassoc_destroy) {
    return true;
  }
  return object.network.has_faults() &&
         object.network.faults().RefusesDestroy(object.Info());
}

void Excuse(const Object& object, std::set<const Object*>& excused) {
  if (!excused.insert(&object).second) return;
  for (const std::shared_ptr<Object>& parent : object.parents) {
    Excuse(*parent, excused);
  }
}

}  // namespace

void ReportLeaks(const Process& process) {
  if (process.node.crashed) return;
  std::set<const Object*> excused;  // Never iterated.
  for (const std::shared_ptr<Object>& object : process.objects) {
    if (CannotBeDestroyed(*object)) Excuse(*object, excused);
  }
  // A child is usually why its parents are left, so it comes first.
  for (auto at = process.objects.rbegin(); at != process.objects.rend(); ++at) {
    const Object& object = **at;
    if (excused.contains(&object)) continue;
    object.Report(
        FindingKind::kLeak,
        absl::StrCat(object.Introduce(), ", was never destroyed",
                     object.alive() ? "" : " before its context was closed"));
  }
}

}  // namespace faultline::sim::nic
