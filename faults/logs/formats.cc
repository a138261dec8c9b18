#include "faults/logs/formats.h"

#include <infiniband/verbs.h>

#include <cerrno>

#include "re2/re2.h"

namespace faultline::faults {
namespace {

constexpr absl::string_view kFirmwareGuess =
    "this is the firmware's command and status; the verb and errno are those "
    "that usually go with them";

// clang-format off
constinit const LogFormat kFormats[] = {
    // NCCL. On an error, its opcode, length and "(Recv)" are junk.
    {"call to {verb} failed"},
    {"got completion ...with (error|status=) {status}", {"vendor( |_)err(=|) {vendor}"}},
    {"got (non-fatal|) async (error|) event : {event}"},
    {"async fatal event...: {event}"},

    // UCX. Its mlx5 transports add a line with the true opcode.
    {"send completion with error: {status}", {"wrid ...vendor_err {vendor_hex}"}, {.queue = kSendQueue}},
    {"receive completion...with error: {status}", {"wrid ...vendor_err {vendor_hex}"}, {.queue = kRecvQueue}},
    {"synd {syndrome} vend {vendor_hex}", {"wqe\\[{count}\\]: {opcode}"}},
    {"ib async event on ...: {event}"},
    {"modify qp ...to state {state_number} failed", {}, {.call = Verb::kModifyQp}},

    // libfabric. `err` is its own code.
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

    // The kernel's mlx5 driver.
    {"\\): {command}\\(0x...\\) op_mod...failed, status {command_status}", {}, {.guess = kFirmwareGuess}},
    {"\\): {command}\\(0x{hex}\\) timeout", {}, {.error = ETIMEDOUT, .guess = kFirmwareGuess}},
    {"cq error on cqn", {}, {.event = IBV_EVENT_CQ_ERR}},
    {"health compromised", {}, {.event = IBV_EVENT_DEVICE_FATAL, .guess = "the device did not recover"}},
    {"mlx5_core ...: link down", {}, {.event = IBV_EVENT_PORT_ERR}},
    {"async reg mr failed", {}, {.call = Verb::kRegMr}},
    {"qp {count} error: {status} \\({vendor_hex}"},

    // The mlx5 provider: the last row of a dumped completion.
    {"00000000 {cqe}"},

    // Faultline's transport, and whatever else prints the constants' names.
    {"ibv_{verb} failed"},
    {"ibv_{verb}\\(...\\) failed"},
    {.pattern = "ibv_{verb} returned", .needs_errno = true},
    {.pattern = "ibv_{verb}\\(...\\) returned", .needs_errno = true},
    {"ibv_event_{event}"},
    {"rdma_cm_event_{cm_event}"},

    // Calls in prose, as Mooncake, brpc, SPDK, UCX and perftest print them.
    {"fail(ed|) to {action}"},
    {"could(n't| not) {action}"},
    {"can(not|'t) {action}"},
    {"unable to {action}"},
    {"error {prose}"},
};
// clang-format on

constinit LazyRE2 kKeywords = {
    "(?i)err|fail|could|cannot|can't|unable|event|exceed|status|synd|timeout|"
    "health|link down|00000000 |"
    // For a line that has only a verb and an errno.
    "ibv_|rdma_|post_|query_|wr_|fork_|"
    "_(qp|cq|mr|pd|srq|ah|mw|device|channel|mcast|poll)|"
    // For a message in journald's arrays of bytes.
    R"(":\[|" ?: \[)",
    RE2::Latin1};

}  // namespace

absl::Span<const LogFormat> LogFormats() { return kFormats; }

bool HasKeyword(absl::string_view line) {
  return RE2::PartialMatch({line.data(), line.size()}, *kKeywords);
}

}  // namespace faultline::faults
