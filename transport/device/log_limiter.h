// Keeps lines that a peer can provoke from flooding the log.
#ifndef FAULTLINE_TRANSPORT_DEVICE_LOG_LIMITER_H_
#define FAULTLINE_TRANSPORT_DEVICE_LOG_LIMITER_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/device/environment.h"
#include "transport/device/event_loop.h"

namespace faultline::internal {

// Lets `burst` lines through at once, and then one a second. That one is a
// count of those left out, with the last of them.
class LogLimiter final : public EventHandler {
 public:
  LogLimiter(Environment& env, int burst)
      : EventHandler(*env.loop), env_(env), burst_(burst) {}

  void Log(LogLevel level, absl::string_view message);
  // Gives the count now, if there is one.
  void Flush();

 private:
  void Step() override;
  absl::Time NextTurn() const;

  Environment& env_;
  const int burst_;
  // When all the lines so far will have been paid for.
  absl::Time paid_until_ = absl::InfinitePast();
  int64_t left_out_ = 0;
  std::string last_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_LOG_LIMITER_H_
