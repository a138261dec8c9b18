#ifndef FAULTLINE_EXAMPLES_OBJECT_STORE_SERVER_H_
#define FAULTLINE_EXAMPLES_OBJECT_STORE_SERVER_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faultline/transport/transport.h"

namespace object_store {

// Serves objects from memory at `address`, until the descriptor `stop` is
// readable. Close `context` afterwards.
absl::Status Serve(faultline::Context& context, absl::string_view address,
                   int stop);

}  // namespace object_store

#endif  // FAULTLINE_EXAMPLES_OBJECT_STORE_SERVER_H_
