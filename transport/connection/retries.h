// When, over which ports and for how long an endpoint tries to connect again.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_RETRIES_H_
#define FAULTLINE_TRANSPORT_CONNECTION_RETRIES_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "transport/device/backoff.h"
#include "transport/peer.h"

namespace faultline::internal {

struct AttemptFailure {
  absl::Status cause;
  FaultSide side = FaultSide::kPeer;
  // How many attempts this cause is worth; 0 for as many as time allows.
  int attempts = 0;
  // The cause says only that the peer was not there, or not yet.
  bool inconclusive = false;
};

class Retries {
 public:
  // After a connection that fails sooner than this, the next one waits longer
  // and takes another path.
  static constexpr absl::Duration kHealthyAge = absl::Seconds(20);

  void Connected(absl::Time now) {
    connected_at_ = now;
    failure_ = {};
    failed_attempts_ = lasting_failures_ = 0;
  }

  void ConnectionFailed(absl::Time now, bool was_the_first) {
    if (now - connected_at_ >= kHealthyAge) {
      backoff_.Reset();
      port_turn_ = 0;
    } else if (!was_the_first) {
      ++port_turn_;
    }
    next_at_ = now + backoff_.Next();
  }

  // Returns whether another attempt could do better.
  bool AttemptFailed(AttemptFailure failure, bool reconnecting) {
    ++failed_attempts_;
    if (!failure.inconclusive || failure.side == FaultSide::kLocal) {
      ++port_turn_;
    }
    // While reconnecting, any other refusal may be part of the outage.
    const bool hopeless = (!reconnecting || absl::IsCancelled(failure.cause)) &&
                          failure.attempts != 0 &&
                          ++lasting_failures_ >= failure.attempts;
    if (failure_.cause.ok() || hopeless ||
        (failure_.inconclusive && !failure.inconclusive)) {
      failure_ = std::move(failure);
    }
    return !hopeless;
  }

  // From half the pause to all of it, so that peers do not retry in step.
  void BackOff(absl::Time now, uint64_t random) {
    const auto share = static_cast<int64_t>(128 + random % 128);
    next_at_ = now + backoff_.Next() * share / 256;
  }

  absl::Time next_at() const { return next_at_; }
  // Counts through the pairs of local and remote ports.
  uint32_t port_turn() const { return port_turn_; }
  // Since the last connection: the failure that says most, and their number.
  const AttemptFailure& failure() const { return failure_; }
  int failed_attempts() const { return failed_attempts_; }

 private:
  Backoff backoff_;
  absl::Time connected_at_;
  absl::Time next_at_ = absl::InfinitePast();
  uint32_t port_turn_ = 0;
  AttemptFailure failure_;
  int failed_attempts_ = 0;
  int lasting_failures_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_RETRIES_H_
