// The simulated device that stands in for the one that a trace was made on.
#ifndef FAULTLINE_FAULTS_TRACE_REPLAY_DEVICE_H_
#define FAULTLINE_FAULTS_TRACE_REPLAY_DEVICE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

struct ReplayDevice {
  // "sim0", for the device that `object` was made on.
  std::string DeviceOf(const RecordedObject& object) const;

  // A seed, a profile and settings; no rules.
  Plan plan;
  // The K of simK, by the index of a recorded context.
  std::map<size_t, int> devices;
};

// Picks the nearest built-in profile, unless `profile` names one, and sets the
// limits that the trace's queries and successful calls reveal.
absl::StatusOr<ReplayDevice> ChooseReplayDevice(const Recording& recording,
                                                absl::string_view profile);

// A recorded host's name, as a plan can spell it.
std::string PlanHostName(absl::string_view host);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_REPLAY_DEVICE_H_
