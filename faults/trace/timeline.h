// A trace as one HTML page, with no script and nothing to fetch.
#ifndef FAULTLINE_FAULTS_TRACE_TIMELINE_H_
#define FAULTLINE_FAULTS_TRACE_TIMELINE_H_

#include <cstddef>
#include <string>

#include "faults/trace/diagnosis.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

// Of objects, and of steps. Objects that something went wrong with come first.
inline constexpr size_t kMaxTimelineRows = 500;

std::string TimelinePage(const Recording& recording,
                         const Diagnosis& diagnosis);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TIMELINE_H_
