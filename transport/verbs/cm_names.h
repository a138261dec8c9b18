// The calls and events of librdmacm, as plans and traces spell them.
#ifndef FAULTLINE_TRANSPORT_VERBS_CM_NAMES_H_
#define FAULTLINE_TRANSPORT_VERBS_CM_NAMES_H_

#include <cstdint>

#include "names.h"

// Columns: enumerator, C name without "rdma_".
#define FAULTLINE_CM_CALL_LIST(X)             \
  X(CreateEventChannel, create_event_channel) \
  X(CreateId, create_id)                      \
  X(DestroyId, destroy_id)                    \
  X(CreateEp, create_ep)                      \
  X(GetDevices, get_devices)                  \
  X(Getaddrinfo, getaddrinfo)                 \
  X(BindAddr, bind_addr)                      \
  X(ResolveAddr, resolve_addr)                \
  X(ResolveRoute, resolve_route)              \
  X(CreateQp, create_qp)                      \
  X(CreateSrq, create_srq)                    \
  X(InitQpAttr, init_qp_attr)                 \
  X(Listen, listen)                           \
  X(GetRequest, get_request)                  \
  X(Connect, connect)                         \
  X(Accept, accept)                           \
  X(Reject, reject)                           \
  X(Establish, establish)                     \
  X(Notify, notify)                           \
  X(Disconnect, disconnect)                   \
  X(JoinMulticast, join_multicast)            \
  X(LeaveMulticast, leave_multicast)          \
  X(GetCmEvent, get_cm_event)                 \
  X(AckCmEvent, ack_cm_event)                 \
  X(SetOption, set_option)                    \
  X(MigrateId, migrate_id)

namespace faultline {

// The calls that can report a failure.
enum class CmCall : uint8_t {
#define FAULTLINE_ENUMERATE(Call, name) k##Call,
  FAULTLINE_CM_CALL_LIST(FAULTLINE_ENUMERATE)
#undef FAULTLINE_ENUMERATE
};

extern const NameTable kCmCallNames;   // rdma_connect; the value is a CmCall
extern const NameTable kCmEventNames;  // ESTABLISHED; an rdma_cm_event_type

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_CM_NAMES_H_
