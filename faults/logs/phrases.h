// Other programs' words for verbs' numbers, as patterns in lower case.
#ifndef FAULTLINE_FAULTS_LOGS_PHRASES_H_
#define FAULTLINE_FAULTS_LOGS_PHRASES_H_

#include <infiniband/verbs.h>

#include <cerrno>

#include "faults/logs/log_pattern.h"
#include "faults/plan/plan.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

struct Phrase {
  LogPattern pattern;
  int value;
};

struct CallPhrase {
  LogPattern pattern;
  Where call;
  int to = kAny;  // The QP's next state, if the phrase implies one.
};

// As ibv_wc_status_str prints them.
inline constinit const Phrase kStatusPhrases[] = {
    {"local length error", IBV_WC_LOC_LEN_ERR},
    {"local qp operation error", IBV_WC_LOC_QP_OP_ERR},
    {"local ee context operation error", IBV_WC_LOC_EEC_OP_ERR},
    {"local protection error", IBV_WC_LOC_PROT_ERR},
    {"work request flushed( error|)", IBV_WC_WR_FLUSH_ERR},
    {"wr flushed", IBV_WC_WR_FLUSH_ERR},
    {"memory (management operation|window bind) error", IBV_WC_MW_BIND_ERR},
    {"bad response error", IBV_WC_BAD_RESP_ERR},
    {"local access error", IBV_WC_LOC_ACCESS_ERR},
    {"remote invalid request error", IBV_WC_REM_INV_REQ_ERR},
    {"remote access error", IBV_WC_REM_ACCESS_ERR},
    {"remote operation error", IBV_WC_REM_OP_ERR},
    {"transport retry count(er|) exceeded", IBV_WC_RETRY_EXC_ERR},
    {"rnr retry count(er|) exceeded", IBV_WC_RNR_RETRY_EXC_ERR},
    {"local rdd violation error", IBV_WC_LOC_RDD_VIOL_ERR},
    {"remote invalid rd request", IBV_WC_REM_INV_RD_REQ_ERR},
    {"aborted error", IBV_WC_REM_ABORT_ERR},
    {"invalid ee context number", IBV_WC_INV_EECN_ERR},
    {"invalid ee context state", IBV_WC_INV_EEC_STATE_ERR},
    {"fatal error", IBV_WC_FATAL_ERR},
    {"response timeout error", IBV_WC_RESP_TIMEOUT_ERR},
    {"general error", IBV_WC_GENERAL_ERR},
    // The kernel's words, where they differ.
    {"memory bind operation error", IBV_WC_MW_BIND_ERR},
    {"operation aborted", IBV_WC_REM_ABORT_ERR},
    // libfabric's for EFA, with the status that rdma-core gives for each.
    {"unresponsive receiver|unreachable remote", IBV_WC_RESP_TIMEOUT_ERR},
    {"(receiver|destination resource) not ready", IBV_WC_RNR_RETRY_EXC_ERR},
    {"invalid local key \\(lkey", IBV_WC_LOC_PROT_ERR},
    {"rkey not registered|invalid address my efa addr", IBV_WC_REM_ACCESS_ERR},
    {"flushed during queue pair destroy", IBV_WC_WR_FLUSH_ERR},
};

// As ibv_event_type_str prints them.
inline constinit const Phrase kEventPhrases[] = {
    {"cq error", IBV_EVENT_CQ_ERR},
    {"local work queue catastrophic error", IBV_EVENT_QP_FATAL},
    {"invalid request local work queue error", IBV_EVENT_QP_REQ_ERR},
    {"local access violation work queue error", IBV_EVENT_QP_ACCESS_ERR},
    {"local catastrophic error", IBV_EVENT_DEVICE_FATAL},
    {"port active", IBV_EVENT_PORT_ACTIVE},
    {"port error", IBV_EVENT_PORT_ERR},
    {"srq catastrophic error", IBV_EVENT_SRQ_ERR},
    {"last wqe reached", IBV_EVENT_QP_LAST_WQE_REACHED},
    {"gid table change", IBV_EVENT_GID_CHANGE},
};

inline constinit const Phrase kOpcodePhrases[] = {
    {"send(_imm|_inval|)", IBV_WC_SEND},
    {"rdma_write(_imm|)", IBV_WC_RDMA_WRITE},
    {"rdma_read", IBV_WC_RDMA_READ},
    {"cswap", IBV_WC_COMP_SWAP},
    {"fetch_add", IBV_WC_FETCH_ADD},
};

// clang-format off
inline constinit const CallPhrase kProsePhrases[] = {
    {"get (the|) (ib|rdma) device(s|) list", Verb::kGetDeviceList},
    {"open (the|) (ib|rdma) device", Verb::kOpenDevice},
    {"open (device mlx|(the|) hca)", Verb::kOpenDevice},
    {"get device attributes?", Verb::kQueryDevice},
    {"close (ib|rdma|) device context", Verb::kCloseDevice},
    {"release context", Verb::kCloseDevice},
    {"get (a|) context for", Verb::kOpenDevice},
    {"query (ib|rdma|) port|get port info", Verb::kQueryPort},
    {"query gid|read sgid|get local gid", Verb::kQueryGid},
    {"alloc(ate|ating|) (a|) (new|) (pd|protection domain)", Verb::kAllocPd},
    {"(pd|protection domain) allocation", Verb::kAllocPd},
    {"(de(allocate|allocating|alloc|stroy)|free) (pd|protection domain)", Verb::kDeallocPd},
    {"regist(er|ering) (a|) (mr|memory region|memory)", Verb::kRegMr},
    {"(allocate|reg) mr", Verb::kRegMr},
    {"(de|un)regist(er|ering) (mr|memory region|memory)", Verb::kDeregMr},
    {"creat(e|ing) (a|) comp(letion|) channel", Verb::kCreateCompChannel},
    {"destroy(ing|) comp(letion|) channel", Verb::kDestroyCompChannel},
    {"creat(e|ing) (a|) (receiver|send|recv|verbs|) (cq|completion queue)", Verb::kCreateCq},
    {"resiz(e|ing) (the|) (cq|completion queue)|cq resize", Verb::kResizeCq},
    {"destroy(ing|) (send|recv|) (cq|completion queue)", Verb::kDestroyCq},
    {"request cq notification", Verb::kReqNotifyCq},
    {"notify events to cq", Verb::kReqNotifyCq},
    {"get cq( |_)event", Verb::kGetCqEvent},
    {"poll(ing|) (cq|completion queue)", Verb::kPollCq},
    {"creat(e|ing) (an|a|) (srq|shared receive queue)", Verb::kCreateSrq},
    {"destroy(ing|) (srq|shared receive queue)", Verb::kDestroySrq},
    {"creat(e|ing) (a|) (rc|uc|ud|extended|rdma new|rdma old|) (qp|queue pair)", Verb::kCreateQp},
    {"modif(y|ying|ing) (the|) (rc|uc|ud|) (qp|queue pair)", Verb::kModifyQp},
    {"destroy(ing|) (the|) (qp|queue pair)", Verb::kDestroyQp},
    {"creat(e|ing) (an|) (ah|address handler|address handle)", Verb::kCreateAh},
    {"destroy(ing|) (ah|address handle)", Verb::kDestroyAh},
    {"post (recv|receive) srq", Verb::kPostSrqRecv},
    {"post(ing|) (a|) (recv|receive)( buffer|)s?", Verb::kPostRecv},
    {"post(ing|) (a|) sends?", Verb::kPostSend},
    {"resolv(e|ing) (rdma|) (cm|) (the|) route", CmCall::kResolveRoute},
    {"create (rdma|cm) (cm|) event channel", CmCall::kCreateEventChannel},
    {"create (rdma|cm) (cm|) id", CmCall::kCreateId},
};

inline constinit const CallPhrase kCmProsePhrases[] = {
    {"creat(e|ing) (an|a|) event channel", CmCall::kCreateEventChannel},
    {"creat(e|ing) (an|a|) id", CmCall::kCreateId},
    {"bind(ing|)( addr(ess|)|)", CmCall::kBindAddr},
    {"resolv(e|ing) (rdma|) (cm|) (the|) addr(ess|)", CmCall::kResolveAddr},
    {"getting addr", CmCall::kResolveAddr},
    {"get(rdma|)addr(info|)", CmCall::kGetaddrinfo},
    {"listen request", CmCall::kCreateId},
    {"listen(ing|)", CmCall::kListen},
    {"connect(ing|)", CmCall::kConnect},
    {"accept(ing|)", CmCall::kAccept},
    {"reject(ing|)", CmCall::kReject},
    {"disconnect(ing|)", CmCall::kDisconnect},
    {"get (rdma|) cm event", CmCall::kGetCmEvent},
};
// clang-format on

// By name, or by the opcode of a DEVX command.
inline constinit const CallPhrase kFirmwareCommands[] = {
    {"create_(qp|dct)|0x500", Verb::kCreateQp},
    {"destroy_(qp|dct)|0x501", Verb::kDestroyQp},
    {"(rst|init)2init_qp|0x50[2e]", Verb::kModifyQp, IBV_QPS_INIT},
    {"init2rtr_qp|0x503", Verb::kModifyQp, IBV_QPS_RTR},
    {"(rtr|rts|sqerr)2rts_qp|0x50[456]", Verb::kModifyQp, IBV_QPS_RTS},
    {"2err_qp|0x507", Verb::kModifyQp, IBV_QPS_ERR},
    {"2rst_qp|0x50a", Verb::kModifyQp, IBV_QPS_RESET},
    {"query_qp", Verb::kQueryQp},
    {"create_cq", Verb::kCreateCq},
    {"modify_cq", Verb::kResizeCq},
    {"destroy_cq", Verb::kDestroyCq},
    {"create_mkey", Verb::kRegMr},
    {"destroy_mkey", Verb::kDeregMr},
    {"alloc_pd", Verb::kAllocPd},
    {"dealloc_pd", Verb::kDeallocPd},
    {"create_(srq|rmp)", Verb::kCreateSrq},
    {"destroy_(srq|rmp)", Verb::kDestroySrq},
    {"alloc_uar", Verb::kOpenDevice},
    {"attach_to_mcg", Verb::kAttachMcast},
};

// The errno that the driver turns each into.
inline constinit const Phrase kFirmwareStatuses[] = {
    {"internal error", EIO},
    {"bad (system state|input length|output length)", EIO},
    {"bad (operation|parameter|resource state|resource|index|qp state)",
     EINVAL},
    {"resource busy", EBUSY},
    {"limits exceeded", ENOMEM},
    {"no resources", EAGAIN},
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_PHRASES_H_
