// Where a vendor's devices need other attributes than the settings ask for.
#ifndef FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_
#define FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace faultline::internal {

struct Quirks {
  uint32_t vendor_id = 0;
  // As sysfs names it, for a device that may give no vendor id.
  absl::string_view driver;
  int max_retry_count = 7;
  // No verb reports this limit; create_qp refuses more, or only seems to grant
  // it.
  uint32_t max_inline_bytes = UINT32_MAX;
};

// A row that changes nothing, for a vendor that has none.
Quirks QuirksOf(uint32_t vendor_id, absl::string_view driver);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_
