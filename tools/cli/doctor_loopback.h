// Connecting a port to itself.
#ifndef FAULTLINE_TOOLS_CLI_DOCTOR_LOOPBACK_H_
#define FAULTLINE_TOOLS_CLI_DOCTOR_LOOPBACK_H_

#include "absl/status/status.h"
#include "transport/options.h"
#include "transport/platform/backend.h"

namespace faultline::cli {

// Connects two endpoints of one context, and sends a message between them.
// `options` should allow a single port. Opens no socket. Blocks.
absl::Status TryLoopback(const Backend& backend, const NetworkOptions& options);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_DOCTOR_LOOPBACK_H_
