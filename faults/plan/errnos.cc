#include "faults/plan/errnos.h"

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>

namespace faultline::faults {
namespace {

template <int... kCodes>
constexpr std::array<int, sizeof...(kCodes)> kList = {kCodes...};

// Any call that enters the kernel gives EIO once its device has been removed.
// The verbs that a provider serves from user space do not.
absl::Span<const int> VerbErrnos(Verb verb) {
  switch (InfoOf(verb).family) {
    case Verb::kForkInit:
      return kList<ENOMEM, EINVAL>;
    case Verb::kGetDeviceList:
      return kList<ENOSYS, EPERM, ENOMEM>;
    case Verb::kOpenDevice:
      return kList<ENOMEM, EACCES, EMFILE, ENODEV>;
    case Verb::kQueryDevice:
    case Verb::kQueryPkey:
    case Verb::kQuerySrq:
    case Verb::kQueryQp:
    case Verb::kCloseDevice:
    case Verb::kGetAsyncEvent:
    case Verb::kPollCq:
    case Verb::kReqNotifyCq:
      return kList<EIO>;
    case Verb::kQueryRtValuesEx:
      return kList<EOPNOTSUPP>;
    case Verb::kQueryPort:
      return kList<EIO, EINVAL>;
    case Verb::kQueryGid:
      return kList<EIO, ENODATA>;
    case Verb::kAllocPd:
      return kList<ENOMEM, EIO>;
    case Verb::kDeallocPd:
      return kList<EBUSY, EIO, EINVAL>;
    case Verb::kRegMr:
    case Verb::kReregMr:
      return kList<ENOMEM, EFAULT, EINVAL, EAGAIN, EPERM, EIO>;
    case Verb::kCreateCompChannel:
      return kList<EMFILE, ENOMEM, EIO>;
    case Verb::kDestroyCompChannel:
      return kList<EBUSY>;
    case Verb::kCreateCq:
    case Verb::kCreateQp:
      return kList<ENOMEM, EINVAL, EIO>;
    case Verb::kAllocMw:
    case Verb::kCreateSrq:
    case Verb::kResizeCq:
      return kList<ENOMEM, EINVAL, EOPNOTSUPP, EIO>;
    case Verb::kModifySrq:
    case Verb::kDetachMcast:
      return kList<EINVAL, EIO>;
    case Verb::kModifyQp:
      return kList<EINVAL, ETIMEDOUT, ENETUNREACH, ENODATA, ENOMEM, EIO>;
    case Verb::kCreateAh:
      return kList<EINVAL, ETIMEDOUT, ENETUNREACH, ENOMEM, EIO>;
    case Verb::kAttachMcast:
      return kList<ENOMEM, EINVAL, EIO>;
    case Verb::kDeregMr:
    case Verb::kDeallocMw:
    case Verb::kDestroyCq:
    case Verb::kDestroySrq:
    case Verb::kDestroyQp:
    case Verb::kDestroyAh:
      return kList<EBUSY, EIO>;
    case Verb::kGetCqEvent:
      return kList<EINTR, EIO>;
    case Verb::kBindMw:
    case Verb::kPostSend:
    case Verb::kPostRecv:
    case Verb::kPostSrqRecv:
      return kList<ENOMEM, EINVAL>;
    default:
      return {};
  }
}

absl::Span<const int> CmErrnos(CmCall call) {
  switch (call) {
    case CmCall::kCreateEventChannel:
      return kList<ENODEV, EMFILE>;
    case CmCall::kGetDevices:
    case CmCall::kCreateId:
      return kList<ENOMEM, ENODEV>;
    case CmCall::kCreateEp:
      return kList<ENOMEM, ENODEV, EADDRINUSE>;
    case CmCall::kBindAddr:
      return kList<EADDRINUSE, EADDRNOTAVAIL, ENODEV>;
    case CmCall::kResolveAddr:
      return kList<ENODEV, EADDRNOTAVAIL, EINVAL>;
    case CmCall::kListen:
      return kList<EADDRINUSE, EINVAL>;
    case CmCall::kGetaddrinfo:
      return kList<ENOMEM>;
    case CmCall::kResolveRoute:
    case CmCall::kCreateQp:
    case CmCall::kCreateSrq:
    case CmCall::kJoinMulticast:
      return kList<ENOMEM, EINVAL>;
    case CmCall::kConnect:
    case CmCall::kAccept:
      return kList<EINVAL, ENOMEM, ETIMEDOUT>;
    case CmCall::kGetRequest:
    case CmCall::kGetCmEvent:
      return kList<EINTR, ENOMEM>;
    case CmCall::kInitQpAttr:
    case CmCall::kReject:
    case CmCall::kEstablish:
    case CmCall::kNotify:
    case CmCall::kDisconnect:
    case CmCall::kSetOption:
    case CmCall::kMigrateId:
      return kList<EINVAL>;
    case CmCall::kLeaveMulticast:
      return kList<EADDRNOTAVAIL>;
    case CmCall::kDestroyId:
    case CmCall::kAckCmEvent:
      break;
  }
  return {};
}

}  // namespace

absl::Span<const int> ErrnosOf(Where call) {
  if (call.noun == Noun::kCmCall) return CmErrnos(call.cm_call);
  if (call.noun == Noun::kVerb) return VerbErrnos(call.verb);
  return {};
}

absl::Span<const int> StatusesOf(int queue, int opcode) {
  if (queue == kRecvQueue) {
    if (opcode == IBV_WC_RECV_RDMA_WITH_IMM)
      return kList<IBV_WC_LOC_ACCESS_ERR>;
    return kList<IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR>;
  }
  switch (opcode) {
    case IBV_WC_SEND:
      return kList<IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
                   IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
                   IBV_WC_LOC_PROT_ERR>;
    case IBV_WC_BIND_MW:
    case IBV_WC_LOCAL_INV:
      return kList<IBV_WC_MW_BIND_ERR>;
    default:
      return kList<IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_ACCESS_ERR,
                   IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
                   IBV_WC_LOC_PROT_ERR>;
  }
}

bool IsDestroy(Verb verb) {
  return verb == Verb::kDestroyQp || verb == Verb::kDestroyCq ||
         verb == Verb::kDeregMr || verb == Verb::kDeallocPd ||
         verb == Verb::kDestroySrq || verb == Verb::kDestroyAh ||
         verb == Verb::kDeallocMw || verb == Verb::kDestroyCompChannel ||
         verb == Verb::kCloseDevice;
}

bool IsPost(Verb verb) {
  return verb == Verb::kPostSend || verb == Verb::kPostRecv ||
         verb == Verb::kPostSrqRecv;
}

}  // namespace faultline::faults
