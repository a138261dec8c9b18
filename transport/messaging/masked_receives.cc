#include "transport/messaging/masked_receives.h"

#include <cassert>

namespace faultline::internal {

void MaskedReceives::Remove(Operation* receive) {
  assert(!empty());
  --count_;
  if (receive->order > last_passed_over_) return unsearched_.Remove(receive);
  const auto alike =
      passed_over_.find(PatternOf(receive->key, receive->ignore));
  assert(alike != passed_over_.end());
  alike->second.Remove(receive);
  if (alike->second.empty()) passed_over_.erase(alike);
  if (--masks_[receive->ignore] == 0) masks_.erase(receive->ignore);
}

Operation* MaskedReceives::Find(const MatchKey& message) {
  Operation* oldest = nullptr;
  for (const auto& [ignore, count] : masks_) {
    for (const EndpointId source : {EndpointId{}, message.source}) {
      const auto alike = passed_over_.find(
          PatternOf({message.tag, source, message.context}, ignore));
      if (alike == passed_over_.end()) continue;
      Operation* const first = alike->second.front();
      if (oldest == nullptr || first->order < oldest->order) oldest = first;
    }
  }
  if (oldest != nullptr) return oldest;
  while (Operation* const receive = unsearched_.front()) {
    if (Fits(receive->key, receive->ignore, message)) return receive;
    unsearched_.PopFront();
    last_passed_over_ = receive->order;
    passed_over_[PatternOf(receive->key, receive->ignore)].PushBack(receive);
    ++masks_[receive->ignore];
  }
  return nullptr;
}

}  // namespace faultline::internal
