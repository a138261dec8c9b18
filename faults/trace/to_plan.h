// Turns a trace into a plan that injects its causes and expects the rest.
#ifndef FAULTLINE_FAULTS_TRACE_TO_PLAN_H_
#define FAULTLINE_FAULTS_TRACE_TO_PLAN_H_

#include <cstddef>

#include "faults/plan/plan.h"
#include "faults/trace/diagnosis.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

// Later ones are left out, and the plan's comment says so.
inline constexpr size_t kMaxRulesFromTrace = 1000;

// Each rule's comment gives its line of the trace, and any guess.
Plan PlanFromTrace(const Recording& recording, const Diagnosis& diagnosis);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TO_PLAN_H_
