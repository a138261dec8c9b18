// Every expected difference from the specification's answer, with its source.
#include "tests/conformance/cases.h"

namespace faultline::conformance {
namespace {

constexpr unsigned kRxe = kRxeProfile | kSoftRoce;

constexpr Difference kDifferences[] = {
    {"BadLocalKey", kRxe, "LOC_QP_OP_ERR ERR", "probe: send.bad_lkey"},
    {"AReceiveThatIsTooSmall", kRxe, "REM_OP_ERR LOC_QP_OP_ERR",
     "probe: send.recv_too_small"},
    {"AResponderHearsOfAnAccessError", kRxe, "REM_ACCESS_ERR no-event",
     "probe: read.remote_out_of_bounds"},
    {"AnSrqOutlivesItsQpsError", kRxe, "ok no-event quiet",
     "probe: srq.qp_to_ERR"},
    {"APathMtuAboveThePorts", kRxe, "ok ok",
     "probe: attr.path_mtu_above_active"},
    {"ADatagramAboveTheMtu", kRxe, "SEND quiet", "probe: ud.above_mtu"},
    {"ADrainedQueueHoldsItsSends", kRxe, "ok SQ_DRAINED quiet ok nothing",
     "probe: post.send_in_SQD"},
    {"ReregisteringTakesAccessAway", kRxe, "EOPNOTSUPP RDMA_WRITE",
     "this suite on Linux 6.1, whose Soft-RoCE has no rereg_mr"},
    // Faults of that kernel, which the profile does not copy.
    {"AWindowOfType1", kSoftRoce, "ok BIND_MW RDMA_WRITE .abcd. RDMA_WRITE",
     "this suite on Linux 6.1, which lets a write run past its window"},
    {"AWindowInvalidatedByASend", kSoftRoce,
     "BIND_MW SEND RECV named=0 REM_ACCESS_ERR",
     "this suite on Linux 6.1, which invalidates the key but does not report "
     "it"},
};

}  // namespace

absl::Span<const Difference> AllDifferences() { return kDifferences; }

}  // namespace faultline::conformance
