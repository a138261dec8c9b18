// Where a vendor's devices need other attributes than the settings ask for.
#ifndef FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_
#define FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_

#include <cstdint>

namespace faultline::internal {

struct Quirks {
  uint32_t vendor_id = 0;
  int max_retry_count = 7;
  // No verb reports this limit; create_qp just refuses more.
  uint32_t max_inline_bytes = UINT32_MAX;
};

// A row that changes nothing, for a vendor that has none.
Quirks QuirksOf(uint32_t vendor_id);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_QUIRKS_H_
