// The table's flat WrComplete and StartPoll, in terms of a provider's
// ibv_qp_ex and ibv_cq_ex.
#ifndef FAULTLINE_TRANSPORT_VERBS_HARDWARE_EXTENDED_H_
#define FAULTLINE_TRANSPORT_VERBS_HARDWARE_EXTENDED_H_

#include "transport/verbs/verbs.h"

namespace faultline::internal {

int PostThroughBuilder(ibv_qp_ex* qp, const ibv_send_wr* chain);
// `readers` is *cq, or a copy from before its pointers were replaced.
int PollThroughReaders(ibv_cq_ex* cq, const ibv_cq_ex& readers, ibv_wc* wc,
                       WcTimes* times);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_HARDWARE_EXTENDED_H_
