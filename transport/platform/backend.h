// What RDMA code is given in place of globals.
#ifndef FAULTLINE_TRANSPORT_PLATFORM_BACKEND_H_
#define FAULTLINE_TRANSPORT_PLATFORM_BACKEND_H_

#include "absl/status/statusor.h"
#include "platform.h"

// A file that has its own copy of the verbs types defines this macro before it
// includes any header of Faultline's. It can then pass the table on, but not
// call it.
#ifndef FAULTLINE_NO_VERBS_HEADER
#include "../verbs/verbs.h"
#endif

namespace faultline {

class Verbs;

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
