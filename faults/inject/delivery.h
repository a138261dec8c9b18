// What drop, duplicate, delay and hold mean, for a completion, an event or a
// packet. The simulated NIC obeys a Delivery as it raises the thing; a layer
// over hardware cannot reach in there, and obeys it as the thing is read.
#ifndef FAULTLINE_FAULTS_INJECT_DELIVERY_H_
#define FAULTLINE_FAULTS_INJECT_DELIVERY_H_

#include <initializer_list>

#include "absl/time/time.h"
#include "faults/plan/actions.h"
#include "faults/plan/placement.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

struct Delivery {
  int copies = 1;
  absl::Duration delay = absl::ZeroDuration();
  const Moment* held_until = nullptr;  // Points into the rule.
};

// The actions that set Delivery::copies.
inline constexpr auto kCopyActions = {Action::kDrop, Action::kDuplicate};

// The hooks at these stages do what a Delivery says, and nothing else.
static_assert(HandlesAll(FaultStage::kEvent, kCopyActions, {Action::kDelay}));
static_assert(HandlesAll(FaultStage::kPacket, kCopyActions, {Action::kDelay}));
static_assert(HandlesAll(FaultStage::kLanding,
                         {Action::kDelay, Action::kHold}));

// `rule` is the one that hit, or null.
inline Delivery DeliveryUnder(const Rule* rule) {
  if (rule == nullptr) return {};
  switch (rule->effect.action) {
    case Action::kDrop:
      return {.copies = 0};
    case Action::kDuplicate:
      return {.copies = 2};
    case Action::kDelay:
      return {.delay = rule->effect.delay};
    case Action::kHold:
      return {.held_until = &rule->effect.until};
    default:
      return {};
  }
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_DELIVERY_H_
