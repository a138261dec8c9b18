#include "transport/device/quirks.h"

namespace faultline::internal {
namespace {

constexpr Quirks kQuirks[] = {
    // Soft-RoCE on Linux 6.1 takes a retry count of 7 to mean "for ever".
    {.vendor_id = 0xffffff, .max_retry_count = 6},
    // Broadcom bnxt_re, from its driver's source.
    {.vendor_id = 0x14e4, .max_inline_bytes = 96},
    // Intel irdma on the E810, from its driver's source.
    {.vendor_id = 0x8086, .max_inline_bytes = 101},
};

}  // namespace

Quirks QuirksOf(uint32_t vendor_id) {
  for (const Quirks& quirks : kQuirks) {
    if (quirks.vendor_id == vendor_id) return quirks;
  }
  return {.vendor_id = vendor_id};
}

}  // namespace faultline::internal
