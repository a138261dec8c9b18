// Which sanitizer this build uses, with its interface.
#ifndef FAULTLINE_VERBS_SIM_WORLD_SANITIZERS_H_
#define FAULTLINE_VERBS_SIM_WORLD_SANITIZERS_H_

#include "absl/base/config.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

#endif  // FAULTLINE_VERBS_SIM_WORLD_SANITIZERS_H_
