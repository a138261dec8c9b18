#include "faults/plan/errnos.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "transport/verbs/verb_list.h"

namespace faultline::faults {
namespace {
namespace cause {

using enum Cause::Habit;

// The rows of verb_list.h name these. A path is one of rdma-core, unless it
// follows "Linux": there it is below drivers/infiniband, and "mlx5 cmd.c" is
// the driver's interface to its firmware.
// clang-format off
constexpr Cause kMalloc = {ENOMEM, "an allocation in the library or the kernel fails"};
constexpr Cause kDeviceGone = {EIO, "the firmware reports an internal error (Linux mlx5 cmd.c), or the device is being removed (Linux core/uverbs_main.c)"};
constexpr Cause kEventsGone = {EIO, "Linux core/uverbs_main.c, ib_uverbs_event_read, once the device is being removed"};
constexpr Cause kSignal = {EINTR, "it is a read(2), which each signal interrupts once", kMayBlock, kPasses};
constexpr Cause kNoDescriptor = {EMFILE, "it needs a descriptor, and the process has none left"};
constexpr Cause kUnsupported = {EOPNOTSUPP, "the provider lacks it: libibverbs/dummy_ops.c"};

// A command to the firmware.
constexpr Cause kLimit = {ENOMEM, "a limit of the device is reached: Linux mlx5 cmd.c, cmd_status_to_err"};
constexpr Cause kRejected = {EINVAL, "the firmware rejects the command: Linux mlx5 cmd.c, cmd_status_to_err"};
constexpr Cause kNoResources = {EAGAIN, "the firmware has no resources: Linux mlx5 cmd.c, cmd_status_to_err", 0, kPasses};
constexpr Cause kBusy = {EBUSY, "the firmware finds the resource busy: Linux mlx5 cmd.c, cmd_status_to_err"};
constexpr Cause kNoAnswer = {ETIMEDOUT, "the firmware does not answer: Linux mlx5 cmd.c, wait_func"};
constexpr Cause kFirmwareDead = {ENOLINK, "the firmware or the PCI link has failed: Linux mlx5 cmd.c, mlx5_internal_err_ret_value"};

// Devices.
constexpr Cause kNoUverbs = {ENOSYS, "the kernel has no RDMA support: ibv_get_device_list(3)"};
constexpr Cause kListForbidden = {EPERM, "ibv_get_device_list(3)"};
constexpr Cause kForkTooLate = {EINVAL, "memory has been registered already: libibverbs/memory.c, ibv_fork_init"};
constexpr Cause kNodeForbidden = {EACCES, "the device's file may not be opened: util/open_cdev.c"};
constexpr Cause kNodeGone = {ENODEV, "the device has gone since it was listed: util/open_cdev.c"};
constexpr Cause kEmptyGid = {ENODATA, "the entry has been removed: ibv_query_gid_ex(3)", kOfGidEntry};
constexpr Cause kNoPkeyFile = {ENOENT, "it reads sysfs: libibverbs/verbs.c, ibv_query_pkey"};

// Memory.
constexpr Cause kMemlock = {ENOMEM, "RLIMIT_MEMLOCK is reached: Linux core/umem.c, ib_umem_get"};
constexpr Cause kNoMemlock = {EPERM, "RLIMIT_MEMLOCK is 0: Linux core/umem.c, ib_umem_get"};
constexpr Cause kCannotPin = {EFAULT, "the pages cannot be pinned: Linux core/umem.c, ib_umem_get"};
constexpr Cause kNoDmabuf = {EOPNOTSUPP, "the kernel or the provider has no dma-buf: libibverbs/dummy_ops.c", kOfDmabuf};
constexpr Cause kBadDmabuf = {EBADF, "Linux core/umem_dmabuf.c, by dma_buf_get", kOfDmabuf};

// Queues and addresses.
constexpr Cause kQpTypeUnsupported = {EOPNOTSUPP, "the device lacks this type of QP: efa_create_qp, irdma_create_qp"};
constexpr Cause kSilentRefusal = {EINVAL, "bnxt_re_create_qp of rdma-core 44 sets no errno", 0, kLeavesErrno};
constexpr Cause kNoNeighbour = {ETIMEDOUT, "the peer's address does not resolve: Linux core/addr.c, process_one_req", kCarriesAddress};
constexpr Cause kNoRoute = {ENETUNREACH, "Linux core/addr.c, addr_resolve", kCarriesAddress};
constexpr Cause kHostUnreachable = {EHOSTUNREACH, "Linux core/addr.c, addr_resolve", kCarriesAddress};
constexpr Cause kSourceGidGone = {ENODATA, "the source GID has been removed: Linux core/cache.c, rdma_get_gid_attr", kCarriesAddress};
constexpr Cause kInterfaceGone = {ENODEV, "the GID's interface has gone: Linux core/cache.c, rdma_read_gid_attr_ndev_rcu", kCarriesAddress};
constexpr Cause kPostNoMemory = {ENOMEM, "the queue is full, or a provider that posts through the kernel has no memory: ibv_cmd_post_send"};
constexpr Cause kPostRefused = {EINVAL, "bnxt_re of rdma-core 44 and Soft-RoCE refuse a post to a QP that has left its state"};

// What no correct driver does to a correct caller.
constexpr Cause kCloseFails = {EIO, "libibverbs/device.c, ibv_close_device, always returns 0", 0, kMisbehaves};
constexpr Cause kChannelBusy = {EBUSY, "libibverbs/verbs.c, ibv_destroy_comp_channel, looks only at its own count of CQs", 0, kMisbehaves};
constexpr Cause kQpBusy = {EBUSY, "only a multicast group makes a QP busy: Linux sw/rxe, rxe_qp_chk_destroy", 0, kMisbehaves};
constexpr Cause kAhBusy = {EBUSY, "nothing holds an address handle", 0, kMisbehaves};
constexpr Cause kPollFails = {EIO, "a poll fails only on a completion that the provider cannot place: providers/mlx5/cq.c", 0, kMisbehaves};
constexpr Cause kArmFails = {EIO, "providers/mlx5/cq.c, mlx5_arm_cq, always returns 0", 0, kMisbehaves};
constexpr Cause kPkeyIo = {EIO, "libibverbs/verbs.c, ibv_query_pkey, only reads sysfs", 0, kMisbehaves};

// The connection manager.
constexpr Cause kNoDevices = {ENODEV, "it finds no device: librdmacm/cma.c, ucma_init"};
constexpr Cause kPortTaken = {EADDRINUSE, "Linux core/cma.c, cma_check_port"};
constexpr Cause kAddressGone = {EADDRNOTAVAIL, "no interface has the address: Linux core/addr.c, rdma_translate_ip"};
constexpr Cause kNotRdma = {ENODEV, "the address's interface has no RDMA device: Linux core/cma.c, cma_acquire_dev_by_src_ip"};
constexpr Cause kUnroutable = {ENETUNREACH, "Linux core/addr.c, rdma_resolve_ip"};
constexpr Cause kStateChanged = {EINVAL, "an event has changed the id's state first: Linux core/cma.c"};
constexpr Cause kIdsDeviceGone = {ENXIO, "the id's device has been removed: Linux core/ucma.c, ucma_get_ctx"};
constexpr Cause kNoGroup = {EADDRNOTAVAIL, "librdmacm/cma.c, rdma_leave_multicast"};

// Completions.
constexpr Cause kRetries = {IBV_WC_RETRY_EXC_ERR, "the peer has stopped answering", kRetriesEnd};
constexpr Cause kRnr = {IBV_WC_RNR_RETRY_EXC_ERR, "the peer posts no receive", kRnrRetriesEnd};
constexpr Cause kRemoteAccess = {IBV_WC_REM_ACCESS_ERR, "the peer has deregistered the region", kAcknowledged};
constexpr Cause kRemoteInvalid = {IBV_WC_REM_INV_REQ_ERR, "the peer answers with a NAK", kAcknowledged};
constexpr Cause kRemoteFailed = {IBV_WC_REM_OP_ERR, "the peer answers with a NAK", kAcknowledged};
constexpr Cause kBadResponse = {IBV_WC_BAD_RESP_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe", kAcknowledged};
constexpr Cause kRemoteAbort = {IBV_WC_REM_ABORT_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe", kAcknowledged};
constexpr Cause kFlushed = {IBV_WC_WR_FLUSH_ERR, "the QP has failed for a reason that no request shows"};
constexpr Cause kProtection = {IBV_WC_LOC_PROT_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe"};
constexpr Cause kLength = {IBV_WC_LOC_LEN_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe"};
constexpr Cause kQpOperation = {IBV_WC_LOC_QP_OP_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe"};
constexpr Cause kLocalAccess = {IBV_WC_LOC_ACCESS_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe"};
constexpr Cause kBind = {IBV_WC_MW_BIND_ERR, "providers/mlx5/cq.c, mlx5_handle_error_cqe"};
constexpr Cause kGeneral = {IBV_WC_GENERAL_ERR, "providers/irdma/uverbs.c, irdma_flush_err_to_ib_wc_status"};
constexpr Cause kFatal = {IBV_WC_FATAL_ERR, "providers/irdma/uverbs.c, irdma_flush_err_to_ib_wc_status"};
// clang-format on

template <const Cause&... kCauses>
constexpr std::array<Cause, sizeof...(kCauses)> kList = {kCauses...};

constexpr absl::Span<const Cause> kOfVerbs[] = {
#define FAULTLINE_CAUSES(...) kList<__VA_ARGS__>
#define FAULTLINE_ROW(X, Method, name, family, convention, role, traced, \
                      causes, ...)                                       \
  FAULTLINE_CAUSES causes,
    FAULTLINE_INTERNAL_VERBS(FAULTLINE_ROW, )
#undef FAULTLINE_ROW
#undef FAULTLINE_CAUSES
};

static_assert(std::ranges::all_of(
                  kAllVerbs,
                  [](const VerbInfo& info) {
                    // libibverbs only ever returns a field of the device.
                    return info.convention == FailureConvention::kNever ||
                           info.verb == Verb::kGetDeviceName ||
                           !kOfVerbs[static_cast<size_t>(info.family)].empty();
                  }),
              "a verb that can fail needs its causes in verb_list.h");

absl::Span<const Cause> OfCmCall(CmCall call) {
  switch (call) {
    case CmCall::kCreateEventChannel:
      return kList<kNoDevices, kNoDescriptor>;
    case CmCall::kGetDevices:
    case CmCall::kCreateId:
      return kList<kMalloc, kNoDevices>;
    case CmCall::kCreateEp:
      return kList<kMalloc, kNoDevices, kPortTaken>;
    case CmCall::kBindAddr:
      return kList<kPortTaken, kAddressGone, kNotRdma>;
    case CmCall::kResolveAddr:
      return kList<kNotRdma, kAddressGone, kStateChanged, kUnroutable>;
    case CmCall::kListen:
      return kList<kPortTaken, kStateChanged>;
    case CmCall::kGetaddrinfo:
      return kList<kMalloc>;
    case CmCall::kResolveRoute:
    case CmCall::kJoinMulticast:
      return kList<kMalloc, kStateChanged, kIdsDeviceGone>;
    case CmCall::kCreateQp:
    case CmCall::kCreateSrq:
      return kList<kLimit, kRejected>;
    case CmCall::kConnect:
    case CmCall::kAccept:
      return kList<kStateChanged, kMalloc, kNoAnswer, kIdsDeviceGone>;
    case CmCall::kGetRequest:
    case CmCall::kGetCmEvent:
      return kList<kSignal, kMalloc>;
    case CmCall::kInitQpAttr:
    case CmCall::kReject:
    case CmCall::kEstablish:
    case CmCall::kNotify:
    case CmCall::kDisconnect:
    case CmCall::kSetOption:
    case CmCall::kMigrateId:
      return kList<kStateChanged, kIdsDeviceGone>;
    case CmCall::kLeaveMulticast:
      return kList<kNoGroup>;
    case CmCall::kDestroyId:
    case CmCall::kAckCmEvent:
      break;
  }
  return {};
}

absl::Span<const Cause> OfRequest(int queue, int opcode) {
  if (queue == kRecvQueue) {
    if (opcode == IBV_WC_RECV_RDMA_WITH_IMM) return kList<kLocalAccess>;
    return kList<kLength, kProtection>;
  }
  switch (opcode) {
    case IBV_WC_SEND:
      return kList<kRetries, kRnr, kRemoteInvalid, kRemoteFailed, kProtection,
                   kFlushed, kQpOperation, kLength, kBadResponse, kRemoteAbort,
                   kGeneral, kFatal>;
    case IBV_WC_BIND_MW:
    case IBV_WC_LOCAL_INV:
      return kList<kBind>;
    default:
      return kList<kRetries, kRemoteAccess, kRemoteInvalid, kRemoteFailed,
                   kProtection, kRnr, kFlushed, kQpOperation, kLength,
                   kBadResponse, kRemoteAbort, kGeneral, kFatal>;
  }
}

}  // namespace cause
}  // namespace

absl::Span<const Cause> CausesOf(Where call) {
  if (call.noun == Noun::kCmCall) return cause::OfCmCall(call.cm_call);
  if (call.noun != Noun::kVerb) return {};
  return cause::kOfVerbs[static_cast<size_t>(InfoOf(call.verb).family)];
}

std::vector<int> ErrnosOf(Where call) {
  std::vector<int> errnos;
  for (const Cause& row : CausesOf(call)) errnos.push_back(row.code);
  return errnos;
}

absl::Span<const Cause> CausesOf(int queue, int opcode) {
  return cause::OfRequest(queue, opcode);
}

const Cause* FindCause(Where where, int queue, int opcode,
                       const Effect& effect) {
  const bool is_status = effect.action == Action::kStatus;
  for (const Cause& row :
       is_status ? CausesOf(queue, opcode) : CausesOf(where)) {
    if (row.code == (is_status ? effect.status : effect.error) &&
        (row.habit == Cause::kLeavesErrno) == effect.no_errno) {
      return &row;
    }
  }
  return nullptr;
}

}  // namespace faultline::faults
