// The calls that a plan is keeping from returning.
#ifndef FAULTLINE_FAULTS_INJECT_STALLS_H_
#define FAULTLINE_FAULTS_INJECT_STALLS_H_

#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/platform/platform.h"

namespace faultline::faults {

// Any thread may call.
class Stalls {
 public:
  // Waits once on `platform`, for `duration` or until ReleaseAll.
  void Wait(Platform& platform, absl::Duration duration,
            absl::string_view purpose);

  // Ends every wait, present and future.
  void ReleaseAll();

 private:
  std::mutex mutex_;
  bool released_ = false;
  std::vector<std::pair<Platform*, int>> alarms_;
};

// Whether `fd` is a descriptor of this process, and not O_NONBLOCK. Preserves
// errno.
bool ReadMayBlock(int fd);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_STALLS_H_
