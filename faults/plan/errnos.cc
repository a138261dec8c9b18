#include "faults/plan/errnos.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>

#include "transport/verbs/verb_traits.h"

namespace faultline::faults {
namespace {

using internal::kCodeList;

static_assert(std::ranges::all_of(
                  kAllVerbs,
                  [](const VerbInfo& info) {
                    // libibverbs only ever returns a field of the device.
                    return info.convention == FailureConvention::kNever ||
                           info.verb == Verb::kGetDeviceName ||
                           !internal::TraitsOf(info.family).errnos.empty();
                  }),
              "a verb that can fail needs its errnos in verb_list.h");

absl::Span<const int> CmErrnos(CmCall call) {
  switch (call) {
    case CmCall::kCreateEventChannel:
      return kCodeList<ENODEV, EMFILE>;
    case CmCall::kGetDevices:
    case CmCall::kCreateId:
      return kCodeList<ENOMEM, ENODEV>;
    case CmCall::kCreateEp:
      return kCodeList<ENOMEM, ENODEV, EADDRINUSE>;
    case CmCall::kBindAddr:
      return kCodeList<EADDRINUSE, EADDRNOTAVAIL, ENODEV>;
    case CmCall::kResolveAddr:
      return kCodeList<ENODEV, EADDRNOTAVAIL, EINVAL>;
    case CmCall::kListen:
      return kCodeList<EADDRINUSE, EINVAL>;
    case CmCall::kGetaddrinfo:
      return kCodeList<ENOMEM>;
    case CmCall::kResolveRoute:
    case CmCall::kCreateQp:
    case CmCall::kCreateSrq:
    case CmCall::kJoinMulticast:
      return kCodeList<ENOMEM, EINVAL>;
    case CmCall::kConnect:
    case CmCall::kAccept:
      return kCodeList<EINVAL, ENOMEM, ETIMEDOUT>;
    case CmCall::kGetRequest:
    case CmCall::kGetCmEvent:
      return kCodeList<EINTR, ENOMEM>;
    case CmCall::kInitQpAttr:
    case CmCall::kReject:
    case CmCall::kEstablish:
    case CmCall::kNotify:
    case CmCall::kDisconnect:
    case CmCall::kSetOption:
    case CmCall::kMigrateId:
      return kCodeList<EINVAL>;
    case CmCall::kLeaveMulticast:
      return kCodeList<EADDRNOTAVAIL>;
    case CmCall::kDestroyId:
    case CmCall::kAckCmEvent:
      break;
  }
  return {};
}

}  // namespace

absl::Span<const int> ErrnosOf(Where call) {
  if (call.noun == Noun::kCmCall) return CmErrnos(call.cm_call);
  if (call.noun != Noun::kVerb) return {};
  return internal::TraitsOf(InfoOf(call.verb).family).errnos;
}

absl::Span<const int> StatusesOf(int queue, int opcode) {
  if (queue == kRecvQueue) {
    if (opcode == IBV_WC_RECV_RDMA_WITH_IMM)
      return kCodeList<IBV_WC_LOC_ACCESS_ERR>;
    return kCodeList<IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR>;
  }
  switch (opcode) {
    case IBV_WC_SEND:
      return kCodeList<IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
                       IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
                       IBV_WC_LOC_PROT_ERR>;
    case IBV_WC_BIND_MW:
    case IBV_WC_LOCAL_INV:
      return kCodeList<IBV_WC_MW_BIND_ERR>;
    default:
      return kCodeList<IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_ACCESS_ERR,
                       IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
                       IBV_WC_LOC_PROT_ERR>;
  }
}

}  // namespace faultline::faults
