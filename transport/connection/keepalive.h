// Decides when a quiet connection is probed, and when its peer is dead.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_KEEPALIVE_H_
#define FAULTLINE_TRANSPORT_CONNECTION_KEEPALIVE_H_

#include <cstdint>

#include "absl/time/time.h"
#include "transport/options.h"

namespace faultline::internal {

// The deadline is our own: a NIC may retry for ever, or lose the completion.
class Keepalive {
 public:
  enum class Verdict : uint8_t { kWait, kProbe, kDead };

  absl::Time next_check() const { return next_check_; }

  void Start(const ConnectionOptions& options, absl::Time now,
             uint64_t activity) {
    activity_ = activity;
    stage_ = Stage::kHeard;
    next_check_ = now + options.keepalive_interval;
  }

  // Call at next_check().
  Verdict Check(const ConnectionOptions& options, absl::Time now,
                uint64_t activity) {
    if (activity != activity_) {
      Start(options, now, activity);
      return Verdict::kWait;
    }
    switch (stage_) {
      case Stage::kHeard:
        stage_ = Stage::kProbed;
        next_check_ = now + options.keepalive_timeout;
        return Verdict::kProbe;
      case Stage::kProbed:
        // If the owner has been away, the answer may be waiting in a CQ.
        stage_ = Stage::kOverdue;
        next_check_ = now + absl::Milliseconds(10);
        return Verdict::kWait;
      case Stage::kOverdue:
        break;
    }
    return Verdict::kDead;
  }

 private:
  enum class Stage : uint8_t { kHeard, kProbed, kOverdue };

  Stage stage_ = Stage::kHeard;
  uint64_t activity_ = 0;
  absl::Time next_check_ = absl::InfiniteFuture();
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_KEEPALIVE_H_
