#include "transport/channel/wire.h"

#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace faultline::internal {

std::string Parameters::Serialize() const {
  return {reinterpret_cast<const char*>(this), sizeof *this};
}

absl::StatusOr<Parameters> Parameters::Parse(absl::string_view bytes) {
  Parameters parameters;
  if (bytes.size() < sizeof parameters) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the peer's lane parameters are only ", bytes.size(), " bytes"));
  }
  std::memcpy(&parameters, bytes.data(), sizeof parameters);
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    const int window = parameters.windows[flow];
    if (window > kMaxWindow ||
        (flow == kControl && window < kMinControlWindow)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the peer's receive_depth cannot be ", window));
    }
  }
  if (parameters.message_buffer_bytes < kMinBufferBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the peer's buffer_bytes cannot be ", parameters.message_buffer_bytes));
  }
  return parameters;
}

}  // namespace faultline::internal
