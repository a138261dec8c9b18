// What RDMA code is given in place of globals.
#ifndef FAULTLINE_TRANSPORT_PLATFORM_BACKEND_H_
#define FAULTLINE_TRANSPORT_PLATFORM_BACKEND_H_

#include "absl/status/statusor.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline {

// Owns neither; both must outlive everything made through them. To add a
// layer, copy the backend and point `verbs` at the layer.
struct Backend {
  Verbs* verbs = nullptr;
  Platform* platform = nullptr;
};

// This machine's libibverbs and platform, which last as long as the process.
// The status says so when the library is missing.
absl::StatusOr<Backend> HardwareBackend();

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_PLATFORM_BACKEND_H_
