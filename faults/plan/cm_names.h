// The calls and events of librdmacm, as plans spell them.
#ifndef FAULTLINE_FAULTS_PLAN_CM_NAMES_H_
#define FAULTLINE_FAULTS_PLAN_CM_NAMES_H_

#include "../../transport/verbs/cm_names.h"  // IWYU pragma: export

namespace faultline::faults {

using ::faultline::CmCall;
using ::faultline::kCmCallNames;
using ::faultline::kCmEventNames;

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_CM_NAMES_H_
