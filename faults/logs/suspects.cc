#include "faults/logs/suspects.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/plan/actions.h"
#include "faults/plan/errnos.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::faults {
namespace {

template <typename... Pieces>
void Guess(Rule& rule, const Pieces&... pieces) {
  absl::StrAppend(&rule.comment, "\nguess: ", pieces...);
}

Rule FailedCall(Where call, int error) {
  return {.where = call, .effect = Effect::Errno(error)};
}

Rule FailedTransition(int to, int error) {
  Rule rule = FailedCall(Verb::kModifyQp, error);
  rule.select.to = to;
  return rule;
}

Rule FailedRequest(int status, int queue) {
  return {.where = Noun::kCompletion,
          .select = {.queue = queue},
          .effect = {.action = Action::kStatus, .status = status}};
}

Rule InMidTransfer(Action action, int event = 0) {
  Rule rule = {.where = Noun::kAt,
               .at = {kTrafficMoment},
               .effect = {.action = action, .type = event}};
  Guess(rule, "it came in mid-transfer");
  return rule;
}

Rule OnCmEvent(int type, Action action, int reason = 0, int becomes = 0) {
  return {.where = Noun::kCmEvent,
          .select = {.type = type},
          .effect = {.action = action, .type = becomes, .reason = reason}};
}

// A call that returns a pointer or -1 has set errno, however unusual the value.
// One that returns the errno need not have, so its caller may print what an
// everyday system call left there.
bool IsStale(const LoggedFailure& failure) {
  const Where call = *failure.call;
  if (!failure.may_be_stale || call.noun == Noun::kCmCall ||
      std::ranges::count(ErrnosOf(call), failure.error) != 0 ||
      InfoOf(call.verb).convention != FailureConvention::kErrno) {
    return false;
  }
  // Firmware gives this one too.
  if (failure.error == EAGAIN)
    return internal::IsDestroy(call.verb) || internal::IsDataPath(call.verb);
  return IsAnyOf(failure.error, {ENOENT, ENOTTY, EINPROGRESS, EEXIST, EINTR,
                                 ECHILD, ESPIPE, ENOTSOCK, ENOTDIR});
}

Suspects OfBusyParent(const LoggedFailure& failure) {
  Suspects suspects = {
      .rules = {FailedCall(Verb::kDestroyQp, EBUSY)},
      .follows = "something that uses the object was left alive"};
  if (failure.IsCall({Verb::kDeallocPd, Verb::kCloseDevice})) {
    suspects.rules.push_back(FailedCall(Verb::kDeregMr, EINVAL));
  }
  suspects.rules.push_back(FailedCall(*failure.call, EBUSY));
  return suspects;
}

Suspects OfTransition(const LoggedFailure& failure, int error) {
  if (failure.to != kAny) return {{FailedTransition(failure.to, error)}};
  Suspects suspects;
  for (const int to :
       {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_INIT, IBV_QPS_ERR, IBV_QPS_RESET}) {
    suspects.rules.push_back(FailedTransition(to, error));
  }
  if (IsAddressError(error)) {
    Guess(suspects.rules[0], "to=RTR, the only move that resolves an address");
  } else {
    suspects.doubt = "the line does not name the QP's next state";
  }
  return suspects;
}

Suspects OfConnect(const LoggedFailure& failure, int error) {
  const Rule call = FailedCall(CmCall::kConnect, error);
  const Rule refusal =
      OnCmEvent(RDMA_CM_EVENT_CONNECT_REQUEST, Action::kRefuse);
  const Rule silence =
      OnCmEvent(RDMA_CM_EVENT_CONNECT_REQUEST, Action::kTimeOut);
  if (error == ECONNREFUSED) return {{refusal, call}};
  if (failure.error != 0) return {{call, silence}};
  return {{refusal, silence, call}, "the line does not say why it failed"};
}

Suspects OfCall(const LoggedFailure& failure) {
  if (IsBusyParent(failure)) return OfBusyParent(failure);
  const std::vector<int> usual = ErrnosOf(*failure.call);
  const bool is_known = failure.error != 0 && !IsStale(failure);
  int error = usual.empty() ? EINVAL : usual.front();
  if (is_known) error = failure.error;
  Suspects suspects = {{FailedCall(*failure.call, error)}};
  if (failure.IsCall({Verb::kModifyQp}))
    suspects = OfTransition(failure, error);
  if (failure.IsCall({CmCall::kConnect})) suspects = OfConnect(failure, error);
  if (failure.in_prose && failure.IsCall({Verb::kPostRecv})) {
    suspects.rules.push_back(FailedCall(Verb::kPostSrqRecv, error));
    suspects.doubt = "the receive may have been for a shared queue";
  }
  if (failure.IsCall({Verb::kAllocPd})) {
    suspects.rules.push_back(suspects.rules[0]);
    suspects.rules[1].schedule = Schedule::Nth(2);
    suspects.doubt =
        "if the program uses librdmacm, the first PD is that library's";
  }
  if (failure.IsCall({CmCall::kGetCmEvent}))
    suspects.doubt = "each step of a connection makes this call";
  if (failure.by_prober && (failure.call->noun == Noun::kCmCall ||
                            !internal::IsDataPath(failure.call->verb))) {
    suspects.doubt = "this library's first calls only probe the devices";
  }
  for (Rule& rule : suspects.rules) {
    if (is_known || !rule.where.is_call()) continue;
    Guess(rule, kErrnoNames.Name(error), "; the errno is unknown",
          failure.error == 0
              ? ""
              : absl::StrCat(", as ", kErrnoNames.Name(failure.error),
                             " is stale: this verb does not give it"));
  }
  return suspects;
}

// Only the side that sent a request can be told these.
bool IsRequesterStatus(int status) {
  return IsAnyOf(
      status, {IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
               IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
               IBV_WC_BAD_RESP_ERR, IBV_WC_MW_BIND_ERR, IBV_WC_RESP_TIMEOUT_ERR,
               IBV_WC_REM_ABORT_ERR, IBV_WC_REM_INV_RD_REQ_ERR});
}

Suspects OfCompletion(const LoggedFailure& failure) {
  if (failure.status == IBV_WC_WR_FLUSH_ERR) {
    return {.rules = {InMidTransfer(Action::kRaise, IBV_EVENT_QP_FATAL),
                      FailedRequest(failure.status, failure.queue),
                      InMidTransfer(Action::kKill)},
            .follows = "requests are flushed once their QP has failed"};
  }
  Rule rule = FailedRequest(failure.status, IsRequesterStatus(failure.status)
                                                ? kSendQueue
                                                : failure.queue);
  rule.effect.vendor_err = failure.vendor_err;
  rule.select.opcode = failure.opcode;
  rule.select.qp = failure.qp;
  if (failure.qp != kAny) {
    Guess(rule, "qp=", failure.qp,
          ", which that lane is in a first connection with the default lanes");
  }
  if (failure.completed) {
    rule.schedule = Schedule::Nth(*failure.completed + 1);
    Guess(rule, "nth=", *failure.completed + 1, ", as ", *failure.completed,
          " had completed; it is less if not all were signaled");
  }
  Suspects suspects = {{rule}};
  if (failure.status == IBV_WC_RETRY_EXC_ERR) {
    for (const Action action :
         {Action::kKill, Action::kCrash, Action::kPortDown}) {
      suspects.rules.push_back(InMidTransfer(action));
    }
  }
  return suspects;
}

Suspects OfEvent(const LoggedFailure& failure) {
  if (failure.event == IBV_EVENT_QP_LAST_WQE_REACHED) {
    return {.rules = {InMidTransfer(Action::kRaise, IBV_EVENT_QP_FATAL)},
            .follows = "it is raised once a QP has failed"};
  }
  if (failure.event == IBV_EVENT_PORT_ACTIVE) {
    return {.follows = "the port had been down"};
  }
  const std::optional<Action> action = ActionThatRaises(failure.event);
  return {{action ? InMidTransfer(*action)
                  : InMidTransfer(Action::kRaise, failure.event)}};
}

// The caller is told that a connection was refused or not answered, and the
// fault is then in what the listener did with its request.
Suspects OfCmEvent(const LoggedFailure& failure) {
  const int type = failure.cm_event;
  const auto instead_of = [&](int due) {
    return OnCmEvent(due, Action::kBecome, failure.reason, type);
  };
  if (type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    return {{InMidTransfer(Action::kDeviceFatal)}};
  }
  if (!IsAnyOf(failure.cm_event_due, {kAny, RDMA_CM_EVENT_ESTABLISHED,
                                      RDMA_CM_EVENT_CONNECT_RESPONSE})) {
    return {{instead_of(failure.cm_event_due)}};
  }
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return {{instead_of(RDMA_CM_EVENT_ADDR_RESOLVED)}};
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return {{instead_of(RDMA_CM_EVENT_ROUTE_RESOLVED)}};
    case RDMA_CM_EVENT_MULTICAST_ERROR:
      return {{instead_of(RDMA_CM_EVENT_MULTICAST_JOIN)}};
    case RDMA_CM_EVENT_REJECTED:
      return {{OnCmEvent(RDMA_CM_EVENT_CONNECT_REQUEST, Action::kRefuse,
                         failure.reason),
               OnCmEvent(RDMA_CM_EVENT_CONNECT_RESPONSE, Action::kRefuse,
                         failure.reason),
               OnCmEvent(RDMA_CM_EVENT_ESTABLISHED, Action::kRefuse,
                         failure.reason)}};
    case RDMA_CM_EVENT_UNREACHABLE:
      if (failure.by_datagram_service) {
        Rule rule = OnCmEvent(RDMA_CM_EVENT_CONNECT_REQUEST, Action::kRefuse);
        Guess(rule, "a positive status is the refusal of a datagram service");
        return {{rule}};
      }
      if (!IsAnyOf(failure.reason, {0, ETIMEDOUT})) break;
      return {{OnCmEvent(RDMA_CM_EVENT_CONNECT_REQUEST, Action::kTimeOut),
               OnCmEvent(RDMA_CM_EVENT_CONNECT_RESPONSE, Action::kTimeOut),
               OnCmEvent(RDMA_CM_EVENT_ESTABLISHED, Action::kTimeOut),
               instead_of(RDMA_CM_EVENT_ESTABLISHED)},
              "a listener gets this event too, if its answer is lost"};
    default:
      break;
  }
  Suspects suspects = {{instead_of(RDMA_CM_EVENT_ESTABLISHED)}};
  if (type == RDMA_CM_EVENT_CONNECT_ERROR) {
    // librdmacm moves the caller's QP when the answer comes.
    suspects.rules.push_back(FailedTransition(
        IBV_QPS_RTR, failure.reason != 0 ? failure.reason : EINVAL));
  }
  return suspects;
}

absl::string_view CaveatOf(const LoggedFailure& failure) {
  if (!failure.caveat.empty()) return failure.caveat;
  if (failure.by_wrapper || failure.by_kernel) return "";
  if (failure.IsCall({Verb::kRegMr})) return "programs register many regions";
  if (failure.IsCall({Verb::kGetDeviceList, Verb::kQueryPort, Verb::kQueryGid}))
    return "programs ask this more than once";
  if (failure.IsCall({CmCall::kGetaddrinfo}))
    return "both ends of a connection make this call";
  return "";
}

}  // namespace

bool IsAddressError(int error) {
  return IsAnyOf(error, {ETIMEDOUT, ENETUNREACH, EHOSTUNREACH, ENETDOWN,
                         EADDRNOTAVAIL, ENODATA, ENODEV, ENXIO});
}

bool IsBusyParent(const LoggedFailure& failure) {
  return failure.error == EBUSY &&
         failure.IsCall({Verb::kDestroyCq, Verb::kDestroySrq, Verb::kDeallocPd,
                         Verb::kDestroyCompChannel, Verb::kCloseDevice});
}

bool IsRoutine(const LoggedFailure& failure) {
  if (failure.call) {
    return !CanFail(*failure.call) ||
           (failure.error == EAGAIN &&
            failure.IsCall({Verb::kGetCqEvent, Verb::kGetAsyncEvent,
                            CmCall::kGetCmEvent}));
  }
  if (failure.cm_event == kAny) {
    return IsAnyOf(
        failure.event,
        {IBV_EVENT_COMM_EST, IBV_EVENT_SQ_DRAINED, IBV_EVENT_PATH_MIG,
         IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_WQ_FATAL});
  }
  return IsAnyOf(failure.cm_event_due, {kAny, failure.cm_event}) &&
         !IsAnyOf(failure.cm_event,
                  {RDMA_CM_EVENT_ADDR_ERROR, RDMA_CM_EVENT_ROUTE_ERROR,
                   RDMA_CM_EVENT_CONNECT_ERROR, RDMA_CM_EVENT_UNREACHABLE,
                   RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_DEVICE_REMOVAL,
                   RDMA_CM_EVENT_MULTICAST_ERROR});
}

bool MayBeProbe(const LoggedFailure& failure) {
  return IsAnyOf(failure.error, {EOPNOTSUPP, EPROTONOSUPPORT, ENOSYS}) ||
         failure.IsCall(
             {Verb::kQueryGid, Verb::kForkInit, CmCall::kSetOption}) ||
         IsAnyOf(failure.event,
                 {IBV_EVENT_CLIENT_REREGISTER, IBV_EVENT_SM_CHANGE,
                  IBV_EVENT_PKEY_CHANGE, IBV_EVENT_LID_CHANGE});
}

Suspects SuspectsFor(const LoggedFailure& failure) {
  Suspects suspects;
  if (failure.call) {
    suspects = OfCall(failure);
  } else if (failure.status != kAny) {
    suspects = OfCompletion(failure);
  } else if (failure.event != kAny) {
    suspects = OfEvent(failure);
  } else {
    suspects = OfCmEvent(failure);
  }
  suspects.caveat = CaveatOf(failure);
  for (Rule& rule : suspects.rules) {
    if (!failure.guess.empty()) Guess(rule, failure.guess);
  }
  return suspects;
}

Rule ExpectationOf(const LoggedFailure& failure) {
  Rule rule = {.where = Noun::kCmEvent, .select = {.type = failure.cm_event}};
  if (failure.call) rule = FailedCall(*failure.call, failure.error);
  if (failure.status != kAny) rule = FailedRequest(failure.status, kAny);
  if (failure.event != kAny) {
    rule = {.where = Noun::kEvent, .select = {.type = failure.event}};
  }
  rule.expect = true;
  return rule;
}

}  // namespace faultline::faults
