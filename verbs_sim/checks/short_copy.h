// A copy of a few bytes that needs no set-up to survive a fault: the signal
// handler knows it by the address of the faulting instruction.
#ifndef FAULTLINE_VERBS_SIM_CHECKS_SHORT_COPY_H_
#define FAULTLINE_VERBS_SIM_CHECKS_SHORT_COPY_H_

#include <cstddef>

namespace faultline::sim::nic {

constexpr bool IsShortCopy(size_t length) {
  return length >= 8 && length <= 64;
}

// False where there is no implementation, and under a sanitizer, which must see
// every access.
bool CanCopyShort();

// As memmove, for a length that IsShortCopy. False after a fault.
extern "C" bool faultline_copy_short(void* to, const void* from, size_t length);

// For a signal handler, with its third argument. If the fault was in a short
// copy, makes that fail once the handler returns.
bool RescueShortCopy(void* context);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_CHECKS_SHORT_COPY_H_
