// Growing pauses between attempts.
#ifndef FAULTLINE_TRANSPORT_DEVICE_BACKOFF_H_
#define FAULTLINE_TRANSPORT_DEVICE_BACKOFF_H_

#include <algorithm>

#include "absl/time/time.h"

namespace faultline::internal {

class Backoff {
 public:
  absl::Duration Next() {
    const absl::Duration pause = next_;
    next_ = std::min(next_ * 4, kLongest);
    return pause;
  }
  void Reset() { next_ = kFirst; }

 private:
  static constexpr absl::Duration kFirst = absl::Milliseconds(2);
  static constexpr absl::Duration kLongest = absl::Seconds(1);

  absl::Duration next_ = kFirst;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_BACKOFF_H_
