#include "faults/apply/cm_faults.h"

#include <algorithm>
#include <optional>

#include "absl/time/time.h"
#include "faults/inject/delivery.h"
#include "faults/inject/stalls.h"
#include "faults/plan/actions.h"
#include "faults/plan/plan.h"
#include "faults/plan/vocabulary.h"

namespace faultline::faults {
namespace {

class PlanCmFaults final : public sim::CmFaultPoints {
 public:
  PlanCmFaults(Injector& injector, Party party, Platform& platform)
      : injector_(injector), party_(party), platform_(platform) {}

  std::optional<int> BeforeCall(CmCall call, int fd) override {
    Occurrence occurrence = {.where = call};
    if (fd >= 0 && ReadMayBlock(fd)) occurrence.circumstances = kMayBlock;
    const Rule* rule = injector_.Match(party_, occurrence);
    if (rule == nullptr) return std::nullopt;
    return injector_.CarryOutOnCall(*rule, platform_);
  }

  void AfterCall(CmCall call, int error) override {
    injector_.Observe(party_, {.where = call},
                      error == 0 ? Action::kPass : Action::kErrno, error);
  }

  bool HasHit(Verb verb) override {
    return std::ranges::any_of(injector_.FiredRules(), [&](const Rule* rule) {
      return rule->where == verb && rule->effect.error != 0;
    });
  }

  static_assert(HandlesAll(FaultStage::kCmEvent, kCopyActions,
                           {Action::kDelay, Action::kBecome, Action::kRefuse,
                            Action::kTimeOut}));
  sim::CmEventFate OnEvent(rdma_cm_event_type type, bool synchronous) override {
    const Occurrence event = {.stage = FaultStage::kCmEvent,
                              .where = Noun::kCmEvent,
                              .kind = synchronous ? kSynchronous : "",
                              .type = type};
    const Rule* rule = injector_.Match(party_, event);
    if (rule == nullptr) {
      injector_.Observe(party_, event, Action::kPass);
      return {};
    }
    if (rule->effect.action == Action::kBecome) {
      return {.becomes = static_cast<rdma_cm_event_type>(rule->effect.type)};
    }
    if (rule->effect.action == Action::kRefuse) {
      return {.message = sim::CmEventFate::kIsRefused};
    }
    if (rule->effect.action == Action::kTimeOut) {
      return {.message = sim::CmEventFate::kIsLost};
    }
    const Delivery delivery = DeliveryUnder(rule);
    return {delivery.copies, absl::ToInt64Nanoseconds(delivery.delay)};
  }

 private:
  Injector& injector_;
  const Party party_;
  Platform& platform_;
};

}  // namespace

std::unique_ptr<sim::CmFaultPoints> NewCmFaults(Injector& injector, Party party,
                                                Platform& platform) {
  return std::make_unique<PlanCmFaults>(injector, party, platform);
}

}  // namespace faultline::faults
