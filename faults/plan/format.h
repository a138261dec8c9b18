// The canonical text of plans. Parsing it gives back an equal plan.
#ifndef FAULTLINE_FAULTS_PLAN_FORMAT_H_
#define FAULTLINE_FAULTS_PLAN_FORMAT_H_

#include <string>

#include "absl/time/time.h"
#include "plan.h"

namespace faultline::faults {

// With the version line and comments; every line ends in a newline.
std::string FormatPlan(const Plan& plan);

// One line, with no comment and no newline.
std::string FormatRule(const Rule& rule);
std::string FormatSetting(const Setting& setting);

// The parts of a rule.
std::string FormatWhere(Where where);  // "modify_qp"
// "host=a to=RTR"; empty if nothing is selected.
std::string FormatSelectors(Where where, const Selectors& select);
std::string FormatEffect(const Effect& effect);   // "EIO gone"
std::string FormatTime(absl::Duration duration);  // "1500us"

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_FORMAT_H_
