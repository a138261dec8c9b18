#include "faults/logs/consequences.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cerrno>

#include "faults/logs/suspects.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::faults {
namespace {

Causation ExplainsIf(bool holds) {
  return holds ? Causation::kExplains : Causation::kNone;
}

bool IsDeath(const LoggedFailure& failure) {
  return failure.event == IBV_EVENT_DEVICE_FATAL ||
         failure.cm_event == RDMA_CM_EVENT_DEVICE_REMOVAL;
}

bool IsFlush(const LoggedFailure& failure) {
  return failure.status == IBV_WC_WR_FLUSH_ERR ||
         failure.event == IBV_EVENT_QP_LAST_WQE_REACHED;
}

bool IsSilentPeer(const LoggedFailure& failure) {
  return IsAnyOf(failure.status,
                 {IBV_WC_RETRY_EXC_ERR, IBV_WC_RESP_TIMEOUT_ERR}) ||
         failure.cm_event == RDMA_CM_EVENT_UNREACHABLE;
}

bool IsRefusal(const LoggedFailure& failure) {
  return failure.cm_event == RDMA_CM_EVENT_REJECTED ||
         (failure.IsCall({CmCall::kConnect}) &&
          IsAnyOf(failure.error, {0, ECONNREFUSED}));
}

// What fails while a program cleans up after any failure.
bool IsCleaningUp(const LoggedFailure& failure) {
  return IsFlush(failure) || IsBusyParent(failure) ||
         failure.cm_event == RDMA_CM_EVENT_DISCONNECTED ||
         failure.IsCall({CmCall::kDisconnect, CmCall::kReject});
}

bool FailsQp(const LoggedFailure& failure) {
  return (failure.status != kAny && !IsFlush(failure)) ||
         IsAnyOf(failure.event, {IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,
                                 IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_CQ_ERR,
                                 IBV_EVENT_SRQ_ERR});
}

// The event's thread may well print after the one that met the failure, so this
// and the next do not go by order.
Causation AfterDeath(const LoggedFailure& cause, const LoggedFailure& effect) {
  if (IsDeath(effect)) {
    return ExplainsIf(cause.event != kAny && effect.event == kAny);
  }
  if (effect.status == IBV_WC_WR_FLUSH_ERR) return Causation::kBrings;
  return ExplainsIf(
      !effect.call || IsCleaningUp(effect) ||
      IsAnyOf(effect.error, {0, EIO, ENODEV, ENOLINK, ENXIO, ETIMEDOUT}));
}

Causation AfterPortError(const LoggedFailure& effect) {
  if (effect.status == IBV_WC_RETRY_EXC_ERR) return Causation::kBrings;
  return ExplainsIf(
      IsSilentPeer(effect) || IsFlush(effect) ||
      IsAnyOf(effect.event,
              {IBV_EVENT_PORT_ACTIVE, IBV_EVENT_GID_CHANGE,
               IBV_EVENT_LID_CHANGE, IBV_EVENT_CLIENT_REREGISTER}));
}

// One fault, as the two ends of a request or the kernel and a program see it.
// The account that is easier to inject is taken for the cause.
bool IsOtherAccount(const LoggedFailure& cause, const LoggedFailure& effect) {
  if (effect.by_kernel && !cause.by_kernel && effect.event == kAny &&
      cause.call == effect.call && cause.status == effect.status &&
      cause.cm_event == effect.cm_event) {
    return true;
  }
  switch (cause.status) {
    case IBV_WC_REM_ACCESS_ERR:
      return effect.event == IBV_EVENT_QP_ACCESS_ERR;
    case IBV_WC_REM_INV_REQ_ERR:
      return effect.event == IBV_EVENT_QP_REQ_ERR;
    case IBV_WC_LOC_LEN_ERR:
      return cause.queue != kSendQueue &&
             effect.status == IBV_WC_REM_INV_REQ_ERR;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
      return cause.queue != kSendQueue && effect.status == IBV_WC_REM_OP_ERR;
    case IBV_WC_LOC_ACCESS_ERR:
      return effect.status == IBV_WC_REM_ACCESS_ERR;
    default:
      return false;
  }
}

Causation AfterQpError(const LoggedFailure& cause, const LoggedFailure& effect,
                       bool may_be_later) {
  if (effect.status == IBV_WC_WR_FLUSH_ERR) return Causation::kBrings;
  if (IsFlush(effect)) return Causation::kExplains;
  if (!may_be_later) return Causation::kNone;
  if (effect.IsCall({Verb::kPostSend, Verb::kPostRecv}))
    return Causation::kExplains;
  // A peer that has gone answers no request, and has no listener either.
  if (IsSilentPeer(cause))
    return ExplainsIf(IsRefusal(effect) || effect.cm_event != kAny);
  return ExplainsIf(IsSilentPeer(effect) || effect.event == IBV_EVENT_QP_FATAL);
}

// A program whose call fails gives up, and its peer sees that.
Causation AfterCall(const LoggedFailure& cause, const LoggedFailure& effect) {
  if (IsCleaningUp(cause) || IsRefusal(cause)) return Causation::kNone;
  if (cause.call->noun == Noun::kVerb &&
      internal::IsDestroy(cause.call->verb)) {
    return Causation::kNone;
  }
  // Each of these makes other calls, or is what a program calls a whole step.
  const bool is_wrapper =
      effect.IsCall({CmCall::kCreateEp, CmCall::kAccept, CmCall::kConnect,
                     CmCall::kGetRequest}) &&
      cause.call->noun == Noun::kVerb;
  return ExplainsIf(is_wrapper || IsRefusal(effect) || IsSilentPeer(effect) ||
                    effect.cm_event == RDMA_CM_EVENT_CONNECT_ERROR);
}

bool PinsParent(const LoggedFailure& child, const LoggedFailure& parent) {
  if (parent.IsCall({Verb::kDeallocPd})) {
    return child.IsCall({Verb::kDestroyQp, Verb::kDeregMr, Verb::kDestroyAh,
                         Verb::kDestroySrq});
  }
  if (parent.IsCall({Verb::kDestroyCompChannel})) {
    return child.IsCall({Verb::kDestroyQp, Verb::kDestroyCq});
  }
  return parent.IsCall({Verb::kDestroyCq, Verb::kDestroySrq}) &&
         child.IsCall({Verb::kDestroyQp});
}

}  // namespace

Causation LinkBetween(absl::Span<const Symptom> symptoms, size_t cause_index,
                      size_t effect_index) {
  const LoggedFailure& cause = symptoms[cause_index].failure;
  const LoggedFailure& effect = symptoms[effect_index].failure;
  const bool one_log = symptoms[cause_index].log == symptoms[effect_index].log;
  const bool is_later = one_log && cause_index < effect_index;
  if (cause_index == effect_index || MayBeProbe(cause) || IsFlush(cause))
    return Causation::kNone;
  if (IsOtherAccount(cause, effect)) return Causation::kExplains;
  if (IsBusyParent(effect) && PinsParent(cause, effect))
    return Causation::kBrings;

  Causation link = Causation::kNone;
  if (IsDeath(cause)) {
    link = AfterDeath(cause, effect);
  } else if (cause.event == IBV_EVENT_PORT_ERR) {
    link = AfterPortError(effect);
  } else if (FailsQp(cause)) {
    link = AfterQpError(cause, effect, is_later || !one_log);
  } else if (cause.call && (is_later || !one_log)) {
    link = AfterCall(cause, effect);
  } else if (cause.cm_event != kAny && is_later) {
    link = ExplainsIf(effect.IsCall(
        {CmCall::kConnect, CmCall::kAccept, CmCall::kResolveAddr,
         CmCall::kResolveRoute, CmCall::kCreateEp, CmCall::kGetCmEvent}));
  }
  if (link != Causation::kNone || IsCleaningUp(cause)) return link;
  return ExplainsIf(IsCleaningUp(effect) && (is_later || !one_log));
}

bool MayBePeersExit(const LoggedFailure& failure) {
  return IsSilentPeer(failure) || IsRefusal(failure) || IsCleaningUp(failure);
}

std::vector<size_t> RootCauses(absl::Span<const Symptom> symptoms) {
  std::vector<size_t> causes;
  for (size_t i = 0; i < symptoms.size(); ++i) {
    if (SuspectsFor(symptoms[i].failure).follows.empty()) causes.push_back(i);
  }
  std::vector<size_t> roots = causes;
  std::erase_if(roots, [&](size_t effect) {
    return std::ranges::any_of(causes, [&](size_t cause) {
      return LinkBetween(symptoms, cause, effect) != Causation::kNone;
    });
  });
  // Two logs can each explain the other.
  if (roots.empty() && !causes.empty()) roots = {causes.front()};
  // A kernel's log covers every program, and a long time.
  std::ranges::stable_sort(roots, {}, [&](size_t root) {
    const LoggedFailure& failure = symptoms[root].failure;
    return std::pair(MayBeProbe(failure), failure.by_kernel && failure.call);
  });
  return roots;
}

}  // namespace faultline::faults
