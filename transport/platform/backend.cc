#include "transport/platform/backend.h"

#include <memory>

#include "transport/verbs/hardware.h"

namespace faultline {

absl::StatusOr<Backend> HardwareBackend() {
  static const auto* const verbs =
      new absl::StatusOr<std::unique_ptr<Verbs>>(internal::LoadLibibverbs());
  if (!verbs->ok()) return verbs->status();
  return Backend{.verbs = (*verbs)->get(), .platform = &RealPlatform()};
}

}  // namespace faultline
