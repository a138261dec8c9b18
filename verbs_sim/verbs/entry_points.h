// One function for each row of transport/verbs/verb_list.h, which takes the
// call and then the verb's own parameters. Each is defined in the file of its
// subject in this folder; the linker names any that is not.
#ifndef FAULTLINE_VERBS_SIM_VERBS_ENTRY_POINTS_H_
#define FAULTLINE_VERBS_SIM_VERBS_ENTRY_POINTS_H_

#include <infiniband/verbs.h>

#include "transport/verbs/verb_list.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/verbs/verb_call.h"

namespace faultline::sim::nic {

#define FAULTLINE_AFTER_CALL(...) (VerbCall & call __VA_OPT__(, ) __VA_ARGS__)
#define FAULTLINE_DECLARE(Method, name, family, convention, Result, params, \
                          args)                                             \
  Result Method FAULTLINE_AFTER_CALL params;
FAULTLINE_VERB_LIST(FAULTLINE_DECLARE)
#undef FAULTLINE_DECLARE
#undef FAULTLINE_AFTER_CALL

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_VERBS_ENTRY_POINTS_H_
