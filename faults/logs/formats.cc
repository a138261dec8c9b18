#include "faults/logs/formats.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>

#include "re2/re2.h"

namespace faultline::faults {
namespace {

constexpr absl::string_view kFirmwareGuess =
    "this is the firmware's command and status; the verb and errno are those "
    "that usually go with them";
constexpr absl::string_view kDevxGuess =
    "this verb stands for the DEVX command, which the simulator lacks";

constexpr LoggedFailure kDeadDevice = {.event = IBV_EVENT_DEVICE_FATAL,
                                       .guess = "the device did not recover",
                                       .by_kernel = true};

// clang-format off
constinit const LogFormat kFormats[] = {
    // NCCL. On an error, its opcode, length and "(Recv)" are junk.
    {"call to {verb} failed", {}, {.by_wrapper = true}},
    {"got completion ...with (error|status=) {status}", {"vendor( |_)err(=|) {vendor}"}},
    {"got (non-fatal|) async (error|) event : {event}"},
    {"async fatal event...: {event}"},

    // UCX. Its mlx5 transports add a line with the true opcode.
    {"send completion with error: {status}", {"wrid ...vendor_err {vendor_hex}"}, {.queue = kSendQueue}},
    {"receive completion...with error...: {status}", {"vendor_err {vendor_hex}"}, {.queue = kRecvQueue}},
    {"send completion \\(wr_id...with error: {status}", {}, {.queue = kSendQueue}},
    {"synd {syndrome} vend {vendor_hex}", {"wqe\\[{count}\\]: {opcode}"}},
    {"ib async event on ...: {event}"},
    {"modify qp ...to state {state_number} failed", {}, {.call = Verb::kModifyQp}},

    // DEVX, as UCX and NVSHMEM use it.
    {"mlx5dv_devx_\\w+ (for|\\(|\\(opcode=) {command}...(failed|syndrome)", {}, {.guess = kDevxGuess}},
    {"mlx5dv_devx_obj_create (for|\\() (qp|dct)...(failed|syndrome)", {}, {.call = Verb::kCreateQp, .guess = kDevxGuess}},
    {"mlx5dv_devx_obj_create (for|\\() cq...(failed|syndrome)", {}, {.call = Verb::kCreateCq, .guess = kDevxGuess}},
    {"mlx5dv_devx_obj_create (for|\\() (rmp|xrq|srq)...(failed|syndrome)", {}, {.call = Verb::kCreateSrq, .guess = kDevxGuess}},
    {"mlx5dv_devx_(umem_reg|obj_create (for|\\() (mkey|ksm))...(failed|syndrome)", {}, {.call = Verb::kRegMr, .guess = kDevxGuess}},
    {"mlx5dv_devx_(obj|qp)_modify...(failed|syndrome)", {}, {.call = Verb::kModifyQp, .guess = kDevxGuess}},

    // libfabric. `err` is its own code. Its older EFA provider prints a status
    // with the text of the errno that has the same number.
    {"eq_readerr...: (err:|) (connection refused|111,)", {"prov_err: ...\\(-?{reject_reason}\\)"}, {.cm_event = RDMA_CM_EVENT_REJECTED}},
    {"err: {count}, (prov_err|message): {status}"},
    {"err: {count}, prov_err: [a-z/\\s]*\\({status}\\)"},
    {"prov_err: {status}"},
    {"unable to modify qp attribute", {}, {.call = Verb::kModifyQp}},

    // Open MPI's openib component.
    {"error polling ...cq with status ...status number {status}", {"vendor error {vendor}"}},
    {"error polling (hp|lp|) cq with -", {}, {.call = Verb::kPollCq}},
    {"function: {verb}\\(\\) error:"},

    // Mooncake. Its opcode is not that of verbs.
    {"process failed for slice ...\\): {status}", {}, {.queue = kSendQueue}},
    {"received context async event {event}"},

    // brpc. The errno at the end of the line has nothing to do with it.
    {"fail to handle rdma completion, error status\\({status}"},

    // SPDK.
    {"error on cq ...status: \\({status}\\)", {"type {queue}"}},
    {"cq error on ...\\({status}\\):"},
    {"async event: {event}"},

    // perftest. Its "syndrom" is the vendor error.
    {"failed status(-|) {status}", {"syndrom {vendor_hex}", "scnt={count}, ccnt={sends_done}", "rcnt={receives_done}"}},
    {"couldn't create a receiver cq", {}, {.call = Verb::kCreateCq, .caveat = "perftest makes its other CQ first"}},
    {"rdma_get_cm_events failed", {}, {.call = CmCall::kGetCmEvent}},
    {"unexpected cm event bl blka {cm_event_number}"},

    // The kernel's mlx5 driver, and its NVMe host.
    {": {command}\\(0x...\\) op_mod...failed, status {command_status}", {"err\\({errno}"}, {.guess = kFirmwareGuess, .by_kernel = true}},
    {": {command}\\(0x{hex}\\) (async,|) (timeout|no done completion)", {}, {.error = ETIMEDOUT, .guess = kFirmwareGuess, .by_kernel = true}},
    {"cq error on cqn", {}, {.event = IBV_EVENT_CQ_ERR, .by_kernel = true}},
    {"health compromised", {}, kDeadDevice},
    {"mlx5_core ...(fatal error {count} detected|pci slot is unavailable|driver is in error state|firmware internal error)", {}, kDeadDevice},
    {"mlx5_core ...: link down", {}, {.event = IBV_EVENT_PORT_ERR, .by_kernel = true}},
    {"mlx5_core ...: link up", {}, {.event = IBV_EVENT_PORT_ACTIVE, .by_kernel = true}},
    {"connect rejected: status {reject_reason}", {}, {.cm_event = RDMA_CM_EVENT_REJECTED, .by_kernel = true}},
    {"async reg mr failed", {}, {.call = Verb::kRegMr, .by_kernel = true}},
    {"qp {count} error: {misread_syndrome} \\({vendor_hex}", {}, {.by_kernel = true}},
    {"syndrome {syndrome}, vendor syndrome {vendor_hex}", {}, {.by_kernel = true}},
    {"wc error: {status}, message:", {}, {.by_kernel = true}},

    // The kernel's EFA driver, and NFS.
    {"failed to process command {verb} \\(opcode", {"err {errno}"}, {.by_kernel = true}},
    {"{queue}: {status} \\(\\d+/{vendor_hex}\\)", {}, {.by_kernel = true}},
    {"{status} \\(\\d+/{vendor_hex}\\)", {}, {.by_kernel = true}},

    // Assertions, as Gloo and TensorFlow print them.
    {"== ibv_wc_success(\\.|) \\(?{status} vs"},
    {"check failed: !\\(?(\\w+ =|) ibv_{verb}\\("},
    {"\\) qp to ready to receive {errno}", {}, {.call = Verb::kModifyQp, .to = IBV_QPS_RTR}},
    {"\\) qp to ready to send {errno}", {}, {.call = Verb::kModifyQp, .to = IBV_QPS_RTS}},

    // The mlx5 provider: the last row of a dumped completion.
    {"00000000 {cqe}"},

    // Faultline's transport, and whatever else prints the constants' names.
    {"ibv_{verb} failed"},
    {"ibv_{verb}\\(...\\) failed"},
    {.pattern = "ibv_{verb} returned", .needs_errno = true},
    {.pattern = "ibv_{verb}\\(...\\) returned", .needs_errno = true},
    {"ibv_event_{event}"},
    {"expect(ed|ing) rdma_cm_event_{cm_event_due},? (but|) (received|got) rdma_cm_event_{cm_event}"},
    {"rdma_cm_event_{cm_event}"},

    // udaddy.
    {"failed to create reply ah", {}, {.call = Verb::kCreateAh, .caveat = "udaddy's client makes its own first"}},

    // librdmacm and perftest, when they find no device.
    {"no rdma devices were detected|did not detect devices", {}, {.call = Verb::kGetDeviceList, .guess = "the list may as well have been empty"}},

    // Calls in prose, as Mooncake, brpc, SPDK, UCX and perftest print them.
    {"fail(ed|) to {action}"},
    {"could(n't| not) {action}"},
    {"can(not|'t) {action}"},
    {"unable to {action}"},
    {"error (in|while|when trying to|) {prose}"},
    {"fail(ed|ure) (in|trying to|) {prose}"},
    {"{prose} (failed|error)"},
    {.pattern = "(fail(ed|ure|)|could(n't| not)|can(not|'t)|unable|error) (trying|) (to|) {cm_prose}", .needs_rdma = true},
    {.pattern = "{cm_prose} (failed|error)", .needs_rdma = true},
};
// clang-format on

constinit LazyRE2 kKeywords = {
    "(?i)err|fail|could|cannot|can't|unable|event|exceed|status|synd|time(d "
    ")?out|"
    "health|link (down|up)|00000000 |refused|rejected|unavailable|no "
    "done|unre[as]|detect|"
    // For a line that has only a verb and an errno.
    "ibv_|rdma_|post_|query_|wr_|fork_|"
    "_(qp|cq|mr|pd|srq|ah|mw|device|channel|mcast|poll)|"
    // For a message in journald's arrays of bytes.
    R"(":\[|" ?: \[)",
    RE2::Latin1};

constinit LazyRE2 kRdmaWords = {
    R"((?i)rdma|ibv_|verbs|infiniband|roce|mlx[45]|devx|ibgda|ibrc|o2ib|net/ib|)"
    R"(queue pair|completion queue|protection domain|work request|cmatose|udaddy|)"
    R"((\b|_)(efa|qpn?|cqe?|srq|wqe|gid|[lr]key|hca|cma|ib)(\b|_))",
    RE2::Latin1};

constinit LazyRE2 kTroubleWords = {
    R"((?i)\b(error|fail|fatal|cannot|can't|could ?n|unable|timed out|refus|reject|unreach|)"
    R"(err ?[:=] ?-?[1-9]))",
    RE2::Latin1};

constinit LazyRE2 kAnnouncements = {
    R"((?i)error cqe on|(completion with error( at \w+)?|cm event error):?\s*$)",
    RE2::Latin1};

// Its own header, and the words of the connections that it makes second.
constinit LazyRE2 kPerftestOverCm = {
    R"(Data ex\. method *: rdma_cm|Failed to \w+ RDMA CM |RDMA CM event error)",
    RE2::Latin1};

bool HasMatch(absl::string_view line, const LazyRE2& words) {
  return RE2::PartialMatch({line.data(), line.size()}, *words);
}

}  // namespace

absl::Span<const LogFormat> LogFormats() { return kFormats; }

bool HasKeyword(absl::string_view line) { return HasMatch(line, kKeywords); }

bool SpeaksOfRdma(absl::string_view line) { return HasMatch(line, kRdmaWords); }

absl::string_view CaveatOfLog(absl::string_view line) {
  return HasMatch(line, kPerftestOverCm)
             ? "perftest first exchanges its parameters over another connection"
             : "";
}

bool LooksLikeTrouble(absl::string_view line) {
  return HasMatch(line, kTroubleWords) && !HasMatch(line, kAnnouncements);
}

}  // namespace faultline::faults
