// The `buffer-in-flight` finding: a request's bytes changed between its post
// and the time at which the NIC read them.
#ifndef FAULTLINE_VERBS_SIM_NIC_BUFFER_CHECK_H_
#define FAULTLINE_VERBS_SIM_NIC_BUFFER_CHECK_H_

#include "verbs_sim/nic/keys.h"
#include "verbs_sim/objects/qp.h"
#include "verbs_sim/objects/work_queue.h"

namespace faultline::sim::nic {

// Call at the post.
void RememberBuffer(const Qp& qp, SendRequest& request);
// Call when the NIC reads the buffer. The second takes all of it, resolved.
void CheckBufferUnchanged(const Qp& qp, SendRequest& request);
void CheckBufferUnchanged(const Qp& qp, SendRequest& request,
                          const DmaRanges& buffer);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_NIC_BUFFER_CHECK_H_
