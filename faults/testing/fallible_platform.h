// A platform that can run out of descriptors and threads.
#ifndef FAULTLINE_FAULTS_TESTING_FALLIBLE_PLATFORM_H_
#define FAULTLINE_FAULTS_TESTING_FALLIBLE_PLATFORM_H_

#include <memory>

#include "transport/platform/platform.h"

namespace faultline::faults {

// Passes each call to `below`, which must outlive it. Each call that can fail,
// apart from those that `bootstrap` rules reach, is first a FaultPoint.
std::unique_ptr<Platform> NewFalliblePlatform(Platform& below);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_FALLIBLE_PLATFORM_H_
