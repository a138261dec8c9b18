// In a deterministic run, tells the supervisor of each call, so that other
// threads can run just before it or just after. No lock of ours is held then.
#ifndef FAULTLINE_TOOLS_DROPIN_STEPPING_VERBS_H_
#define FAULTLINE_TOOLS_DROPIN_STEPPING_VERBS_H_

#include <memory>

#include "absl/strings/string_view.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::dropin {

// Both arguments must outlive it.
std::unique_ptr<Verbs> NewSteppingVerbs(Verbs& below,
                                        sim::remote::SharedState& shared);

// The same for a call of librdmacm.
void StepAtCmCall(const sim::remote::SharedState& shared,
                  absl::string_view call, bool after);

}  // namespace faultline::dropin

#endif  // FAULTLINE_TOOLS_DROPIN_STEPPING_VERBS_H_
