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
    // Azure's MANA grants any inline size and ignores IBV_SEND_INLINE, by its
    // provider's source. Linux 6.12 leaves its vendor id at 0.
    {.vendor_id = 0x1414, .driver = "mana", .max_inline_bytes = 0},
};

}  // namespace

Quirks QuirksOf(uint32_t vendor_id, absl::string_view driver) {
  for (const Quirks& quirks : kQuirks) {
    if (quirks.vendor_id == vendor_id ||
        (!driver.empty() && quirks.driver == driver)) {
      return quirks;
    }
  }
  return {.vendor_id = vendor_id};
}

}  // namespace faultline::internal
