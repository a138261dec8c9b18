#include "transport/device/log_limiter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

constexpr absl::Duration kLineCost = absl::Seconds(1);

}  // namespace

absl::Time LogLimiter::NextTurn() const {
  return paid_until_ - (burst_ - 1) * kLineCost;
}

void LogLimiter::Log(LogLevel level, absl::string_view message) {
  if (left_out_ == 0 && NextTurn() <= Now()) {
    paid_until_ = std::max(paid_until_, Now()) + kLineCost;
    return env_.Log(level, message);
  }
  ++left_out_;
  last_ = std::string(message);
  WakeAt(NextTurn());
}

void LogLimiter::Flush() {
  if (left_out_ == 0) return;
  paid_until_ = std::max(paid_until_, Now()) + kLineCost;
  env_.Log(LogLevel::kWarning,
           absl::StrCat(std::exchange(left_out_, 0),
                        " lines were left out; the last: ", last_));
}

void LogLimiter::Step() {
  if (left_out_ != 0 && Reached(NextTurn())) Flush();
}

}  // namespace faultline::internal
