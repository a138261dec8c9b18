// The address at which to answer a datagram.
#ifndef FAULTLINE_VERBS_SIM_ABI_REPLY_ADDRESS_H_
#define FAULTLINE_VERBS_SIM_ABI_REPLY_ADDRESS_H_

#include <infiniband/verbs.h>

#include <cstdint>

namespace faultline::abi {

// As ibv_init_ah_from_wc.
int InitAhFromWc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh,
                 ibv_ah_attr* attr);

}  // namespace faultline::abi

#endif  // FAULTLINE_VERBS_SIM_ABI_REPLY_ADDRESS_H_
