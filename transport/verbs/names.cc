#include "transport/verbs/names.h"

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/verb.h"

namespace faultline {
namespace {

using Entry = NameTable::Entry;

// Where two names share a number, the first is the one printed.
#define NAME(name) \
  Entry { name, #name }
constexpr std::array kErrnos = {NAME(EPERM),
                                NAME(ENOENT),
                                NAME(ESRCH),
                                NAME(EINTR),
                                NAME(EIO),
                                NAME(ENXIO),
                                NAME(E2BIG),
                                NAME(ENOEXEC),
                                NAME(EBADF),
                                NAME(ECHILD),
                                NAME(EAGAIN),
                                NAME(ENOMEM),
                                NAME(EACCES),
                                NAME(EFAULT),
                                NAME(ENOTBLK),
                                NAME(EBUSY),
                                NAME(EEXIST),
                                NAME(EXDEV),
                                NAME(ENODEV),
                                NAME(ENOTDIR),
                                NAME(EISDIR),
                                NAME(EINVAL),
                                NAME(ENFILE),
                                NAME(EMFILE),
                                NAME(ENOTTY),
                                NAME(ETXTBSY),
                                NAME(EFBIG),
                                NAME(ENOSPC),
                                NAME(ESPIPE),
                                NAME(EROFS),
                                NAME(EMLINK),
                                NAME(EPIPE),
                                NAME(EDOM),
                                NAME(ERANGE),
                                NAME(EDEADLK),
                                NAME(ENAMETOOLONG),
                                NAME(ENOLCK),
                                NAME(ENOSYS),
                                NAME(ENOTEMPTY),
                                NAME(ELOOP),
                                NAME(ENOMSG),
                                NAME(EIDRM),
                                NAME(ECHRNG),
                                NAME(EL2NSYNC),
                                NAME(EL3HLT),
                                NAME(EL3RST),
                                NAME(ELNRNG),
                                NAME(EUNATCH),
                                NAME(ENOCSI),
                                NAME(EL2HLT),
                                NAME(EBADE),
                                NAME(EBADR),
                                NAME(EXFULL),
                                NAME(ENOANO),
                                NAME(EBADRQC),
                                NAME(EBADSLT),
                                NAME(EBFONT),
                                NAME(ENOSTR),
                                NAME(ENODATA),
                                NAME(ETIME),
                                NAME(ENOSR),
                                NAME(ENONET),
                                NAME(ENOPKG),
                                NAME(EREMOTE),
                                NAME(ENOLINK),
                                NAME(EADV),
                                NAME(ESRMNT),
                                NAME(ECOMM),
                                NAME(EPROTO),
                                NAME(EMULTIHOP),
                                NAME(EDOTDOT),
                                NAME(EBADMSG),
                                NAME(EOVERFLOW),
                                NAME(ENOTUNIQ),
                                NAME(EBADFD),
                                NAME(EREMCHG),
                                NAME(ELIBACC),
                                NAME(ELIBBAD),
                                NAME(ELIBSCN),
                                NAME(ELIBMAX),
                                NAME(ELIBEXEC),
                                NAME(EILSEQ),
                                NAME(ERESTART),
                                NAME(ESTRPIPE),
                                NAME(EUSERS),
                                NAME(ENOTSOCK),
                                NAME(EDESTADDRREQ),
                                NAME(EMSGSIZE),
                                NAME(EPROTOTYPE),
                                NAME(ENOPROTOOPT),
                                NAME(EPROTONOSUPPORT),
                                NAME(ESOCKTNOSUPPORT),
                                NAME(EOPNOTSUPP),
                                NAME(EPFNOSUPPORT),
                                NAME(EAFNOSUPPORT),
                                NAME(EADDRINUSE),
                                NAME(EADDRNOTAVAIL),
                                NAME(ENETDOWN),
                                NAME(ENETUNREACH),
                                NAME(ENETRESET),
                                NAME(ECONNABORTED),
                                NAME(ECONNRESET),
                                NAME(ENOBUFS),
                                NAME(EISCONN),
                                NAME(ENOTCONN),
                                NAME(ESHUTDOWN),
                                NAME(ETOOMANYREFS),
                                NAME(ETIMEDOUT),
                                NAME(ECONNREFUSED),
                                NAME(EHOSTDOWN),
                                NAME(EHOSTUNREACH),
                                NAME(EALREADY),
                                NAME(EINPROGRESS),
                                NAME(ESTALE),
                                NAME(EUCLEAN),
                                NAME(ENOTNAM),
                                NAME(ENAVAIL),
                                NAME(EISNAM),
                                NAME(EREMOTEIO),
                                NAME(EDQUOT),
                                NAME(ENOMEDIUM),
                                NAME(EMEDIUMTYPE),
                                NAME(ECANCELED),
                                NAME(ENOKEY),
                                NAME(EKEYEXPIRED),
                                NAME(EKEYREVOKED),
                                NAME(EKEYREJECTED),
                                NAME(EOWNERDEAD),
                                NAME(ENOTRECOVERABLE),
                                NAME(ERFKILL),
                                NAME(EHWPOISON),
                                NAME(EWOULDBLOCK),
                                NAME(ENOTSUP)};
#undef NAME

#define NAME(Method, name, ...) Entry{static_cast<int>(Verb::k##Method), #name},
constexpr std::array kVerbs = {FAULTLINE_VERB_LIST(NAME)};
#undef NAME

#define NAME(name) \
  Entry { IBV_QPS_##name, #name }
constexpr std::array kQpStates = {NAME(RESET), NAME(INIT), NAME(RTR), NAME(RTS),
                                  NAME(SQD),   NAME(SQE),  NAME(ERR)};
#undef NAME

#define NAME(name) \
  Entry { IBV_QPT_##name, #name }
constexpr std::array kQpTypes = {
    NAME(RC),       NAME(UC),       NAME(UD),    NAME(RAW_PACKET),
    NAME(XRC_SEND), NAME(XRC_RECV), NAME(DRIVER)};
#undef NAME

#define NAME(name) \
  Entry { IBV_QP_##name, #name }
constexpr std::array kQpAttrs = {NAME(STATE),
                                 NAME(CUR_STATE),
                                 NAME(EN_SQD_ASYNC_NOTIFY),
                                 NAME(ACCESS_FLAGS),
                                 NAME(PKEY_INDEX),
                                 NAME(PORT),
                                 NAME(QKEY),
                                 NAME(AV),
                                 NAME(PATH_MTU),
                                 NAME(TIMEOUT),
                                 NAME(RETRY_CNT),
                                 NAME(RNR_RETRY),
                                 NAME(RQ_PSN),
                                 NAME(MAX_QP_RD_ATOMIC),
                                 NAME(ALT_PATH),
                                 NAME(MIN_RNR_TIMER),
                                 NAME(SQ_PSN),
                                 NAME(MAX_DEST_RD_ATOMIC),
                                 NAME(PATH_MIG_STATE),
                                 NAME(CAP),
                                 NAME(DEST_QPN),
                                 NAME(RATE_LIMIT)};
#undef NAME

#define NAME(name) \
  Entry { IBV_WC_##name, #name }
constexpr std::array kWcStatuses = {NAME(SUCCESS),
                                    NAME(LOC_LEN_ERR),
                                    NAME(LOC_QP_OP_ERR),
                                    NAME(LOC_EEC_OP_ERR),
                                    NAME(LOC_PROT_ERR),
                                    NAME(WR_FLUSH_ERR),
                                    NAME(MW_BIND_ERR),
                                    NAME(BAD_RESP_ERR),
                                    NAME(LOC_ACCESS_ERR),
                                    NAME(REM_INV_REQ_ERR),
                                    NAME(REM_ACCESS_ERR),
                                    NAME(REM_OP_ERR),
                                    NAME(RETRY_EXC_ERR),
                                    NAME(RNR_RETRY_EXC_ERR),
                                    NAME(LOC_RDD_VIOL_ERR),
                                    NAME(REM_INV_RD_REQ_ERR),
                                    NAME(REM_ABORT_ERR),
                                    NAME(INV_EECN_ERR),
                                    NAME(INV_EEC_STATE_ERR),
                                    NAME(FATAL_ERR),
                                    NAME(RESP_TIMEOUT_ERR),
                                    NAME(GENERAL_ERR),
                                    NAME(TM_ERR),
                                    NAME(TM_RNDV_INCOMPLETE)};
constexpr std::array kWcOpcodes = {
    NAME(SEND),      NAME(RDMA_WRITE),        NAME(RDMA_READ), NAME(COMP_SWAP),
    NAME(FETCH_ADD), NAME(BIND_MW),           NAME(LOCAL_INV), NAME(TSO),
    NAME(RECV),      NAME(RECV_RDMA_WITH_IMM)};
#undef NAME

#define NAME(name) \
  Entry { IBV_WR_##name, #name }
constexpr std::array kWrOpcodes = {NAME(RDMA_WRITE),
                                   NAME(RDMA_WRITE_WITH_IMM),
                                   NAME(SEND),
                                   NAME(SEND_WITH_IMM),
                                   NAME(RDMA_READ),
                                   NAME(ATOMIC_CMP_AND_SWP),
                                   NAME(ATOMIC_FETCH_AND_ADD),
                                   NAME(LOCAL_INV),
                                   NAME(BIND_MW),
                                   NAME(SEND_WITH_INV),
                                   NAME(TSO)};
#undef NAME

#define NAME(name) \
  Entry { IBV_EVENT_##name, #name }
constexpr std::array kEvents = {NAME(CQ_ERR),
                                NAME(QP_FATAL),
                                NAME(QP_REQ_ERR),
                                NAME(QP_ACCESS_ERR),
                                NAME(COMM_EST),
                                NAME(SQ_DRAINED),
                                NAME(PATH_MIG),
                                NAME(PATH_MIG_ERR),
                                NAME(DEVICE_FATAL),
                                NAME(PORT_ACTIVE),
                                NAME(PORT_ERR),
                                NAME(LID_CHANGE),
                                NAME(PKEY_CHANGE),
                                NAME(SM_CHANGE),
                                NAME(SRQ_ERR),
                                NAME(SRQ_LIMIT_REACHED),
                                NAME(QP_LAST_WQE_REACHED),
                                NAME(CLIENT_REREGISTER),
                                NAME(GID_CHANGE),
                                NAME(WQ_FATAL)};
#undef NAME

#define NAME(name) \
  Entry { IBV_PORT_##name, #name }
constexpr std::array kPortStates = {NAME(NOP),    NAME(DOWN),
                                    NAME(INIT),   NAME(ARMED),
                                    NAME(ACTIVE), NAME(ACTIVE_DEFER)};
#undef NAME

}  // namespace

constinit const NameTable kErrnoNames("", kErrnos);
constinit const NameTable kVerbNames("ibv_", kVerbs);
constinit const NameTable kQpStateNames("IBV_QPS_", kQpStates);
constinit const NameTable kQpTypeNames("IBV_QPT_", kQpTypes);
constinit const NameTable kQpAttrNames("IBV_QP_", kQpAttrs);
constinit const NameTable kWcStatusNames("IBV_WC_", kWcStatuses);
constinit const NameTable kWcOpcodeNames("IBV_WC_", kWcOpcodes);
constinit const NameTable kWrOpcodeNames("IBV_WR_", kWrOpcodes);
constinit const NameTable kEventNames("IBV_EVENT_", kEvents);
constinit const NameTable kPortStateNames("IBV_PORT_", kPortStates);

absl::string_view NameTable::Find(int value) const {
  for (const Entry& entry : entries_) {
    if (entry.value == value) return entry.name;
  }
  return {};
}

std::string NameTable::Name(int value) const {
  const absl::string_view name = Find(value);
  return name.empty() ? absl::StrCat(value) : std::string(name);
}

std::optional<int> NameTable::Parse(absl::string_view name) const {
  if (absl::StartsWithIgnoreCase(name, prefix_))
    name.remove_prefix(prefix_.size());
  for (const Entry& entry : entries_) {
    if (absl::EqualsIgnoreCase(entry.name, name)) return entry.value;
  }
  return std::nullopt;
}

}  // namespace faultline
