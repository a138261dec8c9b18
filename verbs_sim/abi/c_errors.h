// How a C function fails: it sets errno, and returns -1 or null.
#ifndef FAULTLINE_VERBS_SIM_ABI_C_ERRORS_H_
#define FAULTLINE_VERBS_SIM_ABI_C_ERRORS_H_

#include <cerrno>
#include <cstddef>

namespace faultline::abi {

inline int MinusOneIf(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

inline std::nullptr_t NullWith(int error) {
  errno = error;
  return nullptr;
}

}  // namespace faultline::abi

#endif  // FAULTLINE_VERBS_SIM_ABI_C_ERRORS_H_
