// Faultline's release. Packages read it from here.
#ifndef FAULTLINE_TRANSPORT_PLATFORM_VERSION_H_
#define FAULTLINE_TRANSPORT_PLATFORM_VERSION_H_

namespace faultline {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_PLATFORM_VERSION_H_
