// What every part of one context's control plane shares.
#ifndef FAULTLINE_TRANSPORT_DEVICE_ENVIRONMENT_H_
#define FAULTLINE_TRANSPORT_DEVICE_ENVIRONMENT_H_

#include <memory>

#include "absl/strings/string_view.h"
#include "transport/counters.h"
#include "transport/device/event_loop.h"
#include "transport/options.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

struct Environment {
  Verbs& verbs;
  Platform& platform;
  std::unique_ptr<EventLoop> loop;
  // Shared with blocking calls.
  std::shared_ptr<const NetworkOptions> network;
  ConnectionOptions options;
  Hooks hooks;
  std::shared_ptr<ContextCounters> counters;

  void Log(LogLevel level, absl::string_view message) const {
    if (hooks.log) hooks.log(level, message);
  }
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_ENVIRONMENT_H_
