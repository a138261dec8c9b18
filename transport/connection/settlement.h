// The order in which a connection that has stopped reports to its user.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_SETTLEMENT_H_
#define FAULTLINE_TRANSPORT_CONNECTION_SETTLEMENT_H_

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <utility>

namespace faultline::internal {

// What has arrived is delivered before the failure is. That is complete only
// once the QPs are fenced: in ERR, or gone. If they cannot be, the failure is
// reported with what there is, and the rest is collected when they are.
class Settlement {
 public:
  enum class Step : uint8_t { kWait, kCollectSoFar, kCollectLast, kConclude };

  // The QPs never got as far as RTR, so nothing can have arrived.
  void NeverExposed() { qps_ = collected_ = asked_ = Qps::kFenced; }
  // The flush is over, or is waited for no longer.
  void Drained() { Reach(Qps::kDrained); }
  void Fenced() { Reach(Qps::kFenced); }
  // The fence is waited for no longer.
  void GiveUp() { gave_up_ = true; }
  // The data plane has done what it was last asked.
  void Collected() {
    assert(collecting());
    collected_ = asked_;
  }
  // For a context that closes. Returns whether it is for the caller to do.
  bool ConcludeNow() { return !std::exchange(concluded_, true); }

  // Call until it says kWait.
  Step Next() {
    if (collecting()) return Step::kWait;
    if (asked_ < qps_) {
      asked_ = qps_;
      return qps_ == Qps::kFenced ? Step::kCollectLast : Step::kCollectSoFar;
    }
    const bool due = fenced() || (gave_up_ && collected_ == Qps::kDrained);
    return due && ConcludeNow() ? Step::kConclude : Step::kWait;
  }

  // Destroying or resetting a QP may remove its completions, so not meanwhile.
  bool collecting() const { return collected_ != asked_; }
  // Nothing more can land, and all that did has been delivered.
  bool fenced() const { return collected_ == Qps::kFenced; }
  bool concluded() const { return concluded_; }

 private:
  enum class Qps : uint8_t { kLive, kDrained, kFenced };

  void Reach(Qps qps) { qps_ = std::max(qps_, qps); }

  // How far they have come; and had, at the last request and the last answer.
  Qps qps_ = Qps::kLive;
  Qps asked_ = Qps::kLive;
  Qps collected_ = Qps::kLive;
  bool gave_up_ = false;
  bool concluded_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_SETTLEMENT_H_
