// The hosts, addresses and numbers in these logs are made up; the fixed words
// are those that the programs print.
#include <zlib.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "faults/logs/line_reader.h"
#include "faults/logs/log_plan.h"
#include "faults/logs/resemblance.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "gtest/gtest.h"
#include "transport/verbs/verb_status.h"

namespace faultline::faults {
namespace {

// Reads `bytes` from a file that the incident knows as `name`.
absl::Status ReadAs(const std::string& name, absl::string_view bytes,
                    Incident& incident) {
  std::filesystem::current_path(testing::TempDir());
  std::ofstream(name, std::ios::binary) << bytes;
  return incident.ReadFile(name);
}

Incident IncidentOf(absl::string_view log) {
  Incident incident;
  ReadAs("job.log", log, incident).IgnoreError();
  return incident;
}

Plan PlanOf(absl::string_view log) { return PlanFor(IncidentOf(log)).plan; }

LogPlan::Verdict VerdictOn(absl::string_view log) {
  return PlanFor(IncidentOf(log)).verdict;
}

std::string RulesOf(absl::string_view log) {
  std::vector<std::string> rules;
  for (const Rule& rule : PlanOf(log).rules) rules.push_back(FormatRule(rule));
  return absl::StrJoin(rules, "; ");
}

std::string Gzip(std::string text) {
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  deflate(&stream, Z_FINISH);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

std::string Utf16(absl::string_view text, bool big_endian) {
  std::string out;
  for (const char c : text) {
    out += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  }
  return out;
}

struct Case {
  absl::string_view log;
  const char* rules;
};

// clang-format off
constexpr Case kCases[] = {
    // NCCL
    {"n1:7:9 [3] misc/ibvwrap.cc:88 NCCL WARN Call to ibv_create_qp failed", "create_qp nth=1 -> ENOMEM"},
    {"n1:7:9 [3] misc/ibvwrap.cc:90 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Bad address", "reg_mr nth=1 -> EFAULT"},
    {"n1:7:9 [3] ibvwrap.c:95 NCCL WARN Call to ibv_modify_qp failed with 101 Network is unreachable, on dev mlx5_7:1, curr state INIT, next state RTR, local GID index 1", "modify_qp to=RTR nth=1 -> ENETUNREACH"},
    {"n1:7:9 [3] net_ib.cu:55 NCCL WARN NET/IB : Got completion with error 4, opcode 129, len 9, vendor err 81", "completion nth=1 -> status=LOC_PROT_ERR vendor_err=0x51"},
    {"n1:7:9 [3] net_ib.cc:56 NCCL WARN NET/IB: Got completion from peer 203.0.113.5<5> with status=12 opcode=32767 len=0 vendor err 129 (Recv) hca mlx5_7", "completion queue=send nth=1 -> status=RETRY_EXC_ERR vendor_err=0x81"},
    {"n1:7:9 [3] p2p.cc:57 NCCL WARN NET/IB: Got completion from peer 203.0.113.5<5> with status=IBV_WC_REM_ACCESS_ERR(10) opcode=IBV_WC_SEND(0) vendor_err=136", "completion queue=send nth=1 -> status=REM_ACCESS_ERR vendor_err=0x88"},
    {"n1:7:8 [3] net_ib.cc:58 NCCL WARN NET/IB : mlx5_7:1 async fatal event on QP (0x5600): local access violation work queue error", "traffic: post_send nth=1 -> pass optional; at traffic -> raise QP_ACCESS_ERR"},
    // UCX
    {"[17.5] [n2:31:0] rc_iface.c:9 UCX ERROR error modifying QP to RTS: Invalid argument", "modify_qp to=RTS nth=1 -> EINVAL"},
    {"[17.5] [n2:31:0] ib_md.c:9 UCX ERROR ibv_reg_mr(address=0x7000, length=12, access=0xf) failed: Bad address", "reg_mr nth=1 -> EFAULT"},
    {"[n2:31:0:31] rc_verbs_iface.c:9 send completion with error: remote operation error [qpn 0x12 wrid 0xbvendor_err 0x89]", "completion queue=send nth=1 -> status=REM_OP_ERR vendor_err=0x89"},
    {"[n2:31:0:31] ib_mlx5_log.c:9 Remote access on mlx5_0:1/RoCE (synd 0x13 vend 0x88 hw_synd 0/0)\n[n2:31:0:31] ib_mlx5_log.c:9 RC QP 0x12 wqe[7]: RDMA_READ s-- [rva 0x7000 rkey 0x5]", "completion queue=send opcode=RDMA_READ nth=1 -> status=REM_ACCESS_ERR vendor_err=0x88"},
    // libfabric
    {"libfabric:55:verbs:ep_ctrl:vrb_ep_enable():9<warn> rdma_create_qp: Invalid argument (-22)", "create_qp nth=1 -> EINVAL"},
    {"libfabric:55:ofi_rxm:cq:rxm_handle_comp_error():9<warn> fi_cq_readerr: err: Input/output error (5), prov_err: RNR retry counter exceeded (13)", "completion queue=send nth=1 -> status=RNR_RETRY_EXC_ERR"},
    // Open MPI
    {"[[9,1],0][btl_openib_component.c:9:handle_wc] from n3 to: n4 error polling HP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 5a opcode 32767  vendor error 129 qp_idx 0", "completion queue=send nth=1 -> status=RETRY_EXC_ERR vendor_err=0x81"},
    {"[n3][[9,1],0][oob.c:9:qp_connect_all] error modifing QP to RTS errno says Connection timed out", "modify_qp to=RTS nth=1 -> ETIMEDOUT"},
    {"  Function:    ibv_create_srq()\n  Error:       Function not implemented (errno=38)\n  Device:      mlx4_0", "create_srq nth=1 -> ENOSYS"},
    // Mooncake
    {"E0101 00:00:01.5 12 rdma_endpoint.cpp:9] [Handshake] Failed to modify QP to RTR, check mtu, gid, peer lid, peer qp num: No data available [61]", "modify_qp to=RTR nth=1 -> ENODATA"},
    {"E0101 00:00:01.5 12 worker_pool.cpp:9] Worker: Process failed for slice (opcode: 0, length: 12, dest_rkey: 5, retry_cnt: 3): local protection error", "completion queue=send nth=1 -> status=LOC_PROT_ERR"},
    {"E0101 00:00:01.5 12 rdma_endpoint.cpp:9] Failed to destroy QP[5]: Device or resource busy", "destroy_qp nth=1 -> EBUSY"},
    // brpc
    {"W0101 00:00:01.5 12 rdma_endpoint.cpp:9] Fail to ibv_post_recv: Cannot allocate memory, window=5", "post_recv nth=1 -> ENOMEM"},
    {"W0101 00:00:01.5 12 rdma_endpoint.cpp:9] Fail to handle RDMA completion, error status(13): Socket{id=1} (0x10): Cannot allocate memory", "completion queue=send nth=1 -> status=RNR_RETRY_EXC_ERR"},
    // SPDK
    {"rdma.c:9:nvmf_rdma_log_wc_status: *ERROR*: Error on CQ 0x10, (qp state 1 ibv_state 6) request 0x12, type RECV, status: (1): local length error", "completion queue=recv nth=1 -> status=LOC_LEN_ERR"},
    {"rdma_verbs.c: 9:spdk_rdma_qp_disconnect: *ERROR*: rdma_disconnect failed, errno Invalid argument (22)", "rdma_disconnect nth=1 -> EINVAL"},
    {"Failed to post a recv for the qpair 0x10 with errno -22", "post_recv nth=1 -> EINVAL"},
    // perftest
    {" Completion with error at client\n Failed status 10: wr_id 1 syndrom 0x88\nscnt=128, ccnt=40", "completion queue=send nth=41 -> status=REM_ACCESS_ERR vendor_err=0x88"},
    {"Unexpected CM event bl blka 8", "cm_event type=CONNECT_REQUEST nth=1 -> refuse"},
    {"Couldn't allocate MR with error=14", "reg_mr nth=1 -> EFAULT"},
    {"Failed to modify QP 12 to RTS", "modify_qp to=RTS nth=1 -> EINVAL"},
    // mlx5
    {"[ 55.1] mlx5_core 0000:01:00.1: mlx5_cmd_check:9:(pid 3): INIT2RTR_QP(0x503) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0xc)", "modify_qp to=RTR nth=1 -> EINVAL"},
    {"[ 55.1] mlx5_core 0000:01:00.1: wait_func:9:(pid 3): DESTROY_QP(0x501) timeout. Will cause a leak of a command resource", "destroy_qp nth=1 -> ETIMEDOUT"},
    {"[ 55.1] infiniband mlx5_0: create_mkey_callback:9:(pid 0): async reg mr failed. status -11", "reg_mr nth=1 -> EAGAIN"},
    {"mlx5: n5: got completion with error:\n00000000 00000000 00000000 00000000\n00000000 00005104 0a000012 0001ffd2", "completion queue=send opcode=SEND nth=1 -> status=LOC_PROT_ERR vendor_err=0x51"},
    // Anything else
    {"oops: dereg_mr -> EIO", "dereg_mr nth=1 -> EIO"},
    {"RuntimeError: ibv_alloc_pd(ctx): Too many open files, errno=24", "alloc_pd nth=1 -> EMFILE"},
    {"ibv_resize_cq returned 95: Success", "resize_cq nth=1 -> EOPNOTSUPP"},
    {"a work item failed: status 12 (wc 0x10), Cannot allocate memory", "completion queue=send nth=1 -> status=RETRY_EXC_ERR"},
    {"bad cqe IBV_WC_RETRY_EXC_ERR vendor_err 81", "completion queue=send nth=1 -> status=RETRY_EXC_ERR vendor_err=0x81"},
    {"bad cqe IBV_WC_LOC_PROT_ERR vendor_err 81", "completion nth=1 -> status=LOC_PROT_ERR vendor_err=0x51"},
    {"cma event RDMA_CM_EVENT_REJECTED, error 8", "cm_event type=CONNECT_REQUEST nth=1 -> refuse reason=8"},
    // An errno that implies a transition, is unusual, or is elsewhere
    {"n1:7:9 [0] ibvwrap.c:9 NCCL WARN Call to ibv_modify_qp failed with error Connection timed out", "modify_qp to=RTR nth=1 -> ETIMEDOUT"},
    {"E0101 00:00:01.5 12 rdma_context.cpp:9] Failed to register memory 0x7000: Numerical result out of range [34]", "reg_mr nth=1 -> ERANGE"},
    {"ibrc.cpp:9: non-zero status: 110 ibrc.cpp:9: non-zero status: 110 ibv_modify_qp failed ibv_modify_qp failed", "modify_qp to=RTR nth=1 -> ETIMEDOUT"},
    {"ibrc.cpp:9: non-zero status: 7 ibv_dereg_mr failed", "dereg_mr nth=1 -> EBUSY"},
    {"Failed to create a completion queue (CQ):\n\nHostname: n2\nRequested CQE: 9\nError:    Invalid argument\n\nCheck the CQE attribute.", "create_cq nth=1 -> EINVAL"},
    {"Failed to disconnect RDMA CM connection.\nERRNO: Connection reset by peer.\nFailed to disconnect RDMA CM nodes.", "rdma_disconnect nth=1 -> ECONNRESET"},
    // DEVX and EFA
    {"ibgda.cpp:9: non-zero status: 121 Error in mlx5dv_devx_obj_modify for INIT2RTR_QP with syndrome 1a\n\nibgda.cpp:8: non-zero status: 7 ibgda_rc_init2rtr failed on RC #0.", "modify_qp to=RTR nth=1 -> EREMOTEIO"},
    {"ib_mlx5_dv.c:9 UCX ERROR mlx5dv_devx_obj_modify(opcode=0x503) failed, syndrome 0x1a: Remote I/O error", "modify_qp to=RTR nth=1 -> EREMOTEIO"},
    {"ib_mlx5_dv.c:9 UCX ERROR mlx5dv_devx_obj_create(QP) failed on mlx5_0, syndrome 0x1a: Remote I/O error", "create_qp nth=1 -> EREMOTEIO"},
    {"libfabric:21::efa:cq:rxr_cq_write_tx_error():9<warn> rxr_cq_write_tx_error: err: 20, prov_err: Not a directory (20)", "completion queue=send nth=1 -> status=RESP_TIMEOUT_ERR"},
    {"libfabric:21::efa:cq:efa_rdm_txe_handle_error():9<warn> err: 5, message: Unresponsive receiver (13)", "completion queue=send nth=1 -> status=RESP_TIMEOUT_ERR"},
    {"rc_verbs_impl.h:9 Fatal: receive completion[0] with error on mlx5_0/0x7f00: local length error, vendor_err 0xd7 wr_id 0x1", "completion queue=recv nth=1 -> status=LOC_LEN_ERR vendor_err=0xd7"},
    // Current mlx5 kernels
    {"infiniband mlx5_0: mlx5_poll_one:9:(pid 0): Responder error cqe on cqn 0x11:\ninfiniband mlx5_0: mlx5_poll_one:9:(pid 0): syndrome 0x5, vendor syndrome 0xf9", "expect completion -> status=WR_FLUSH_ERR optional"},
    {"mlx5_0/1: QP 77 error: fatal error (0x88 0x0 0x1)", "completion queue=send nth=1 -> status=REM_ACCESS_ERR vendor_err=0x88"},
    {"mlx5_0/1: QP 77 error: unrecognized status (0x87 0x0 0x0)", "completion queue=send nth=1 -> status=RNR_RETRY_EXC_ERR vendor_err=0x87"},
    {"mlx5_core 0000:01:00.1: cb_timeout_handler:9:(pid 7): cmd[3]: CREATE_MKEY(0x200) Async, timeout. Will cause a leak", "reg_mr nth=1 -> ETIMEDOUT"},
    {"mlx5_core 0000:01:00.1: print_health_info:9:(pid 0): PCI slot is unavailable", "traffic: post_send nth=1 -> pass optional; at traffic -> device_fatal"},
    // The connection manager: the side that a line speaks for, and what follows
    {"RDMA: accept failed\nRDMA_CM_EVENT_REJECTED", "rdma_accept nth=1 -> EINVAL"},
    {"ofi_rxm:cq:f():9<warn> fi_eq_readerr: err: Connection refused (111), prov_err: Unknown error -28 (-28)\nverbs:ep_ctrl:g():9<warn> rdma_reject: Invalid argument (-22)", "cm_event type=CONNECT_REQUEST nth=1 -> refuse reason=28"},
    {"RDMA CM event error:\nEvent: RDMA_CM_EVENT_REJECTED; error: -111.\n\nERRNO: No such file or directory.\nFailed to handle RDMA CM event.", "cm_event type=CONNECT_REQUEST nth=1 -> refuse"},
    {"nvme_rdma.c:9: *ERROR*: Expected RDMA_CM_EVENT_ESTABLISHED but received RDMA_CM_EVENT_REJECTED (8) from CM event channel (status = 8)\nnvme_rdma.c:9: *ERROR*: RDMA connect error -74\nnvme_rdma.c:9: *ERROR*: Unable to connect the rqpair", "cm_event type=CONNECT_REQUEST nth=1 -> refuse reason=8"},
    {"nvme_rdma.c:9: *ERROR*: Expected RDMA_CM_EVENT_DISCONNECTED but received RDMA_CM_EVENT_CONNECT_ERROR (6) from CM event channel (status = -1)", "cm_event type=DISCONNECTED nth=1 -> become CONNECT_ERROR"},
    {"nvme_qpair.c:9: *ERROR*: CQ error, abort requests after transport retry counter exceeded\nnvme_rdma.c:9: *ERROR*: Expected RDMA_CM_EVENT_ESTABLISHED but received RDMA_CM_EVENT_REJECTED (8) from CM event channel (status = 8)", "completion queue=send nth=1 -> status=RETRY_EXC_ERR"},
    {"nvme nvme1: Connect rejected: status 8 (invalid service ID).\nnvme nvme1: rdma_resolve_addr wait failed (-104).", "cm_event type=CONNECT_REQUEST nth=1 -> refuse reason=8"},
    {"ib_md.c:9 UCX ERROR ibv_exp_reg_mr(address=0x10, length=64) failed: Resource temporarily unavailable", "reg_mr nth=1 -> EAGAIN"},
    {"rdma.c:9: *ERROR*: RDMA CQ resize failed: errno 11: Resource temporarily unavailable", "resize_cq nth=1 -> EAGAIN"},
    {"got error event RDMA_CM_EVENT_UNREACHABLE, event status Connection timed out (-110)", "cm_event type=CONNECT_REQUEST nth=1 -> time_out"},
    {"received event RDMA_CM_EVENT_UNREACHABLE. status = 2. Peer: 203.0.113.5:5.", "cm_event type=CONNECT_REQUEST nth=1 -> refuse"},
    {"libfabric:ofi_rxm:fabric:rxm_conn_handle_eq_err():9<warn> fi_eq_readerr: err: 111, prov_err: Unknown error -28 (-28)", "cm_event type=CONNECT_REQUEST nth=1 -> refuse reason=28"},
    {"libfabric:7:7::efa:cq:efa_rdm_txe_handle_error():9<warn> err: 5, message: Invalid address My EFA addr: fi_addr_efa://[fe80::1]:0:1 (7)", "completion queue=send nth=1 -> status=REM_ACCESS_ERR"},
    {"[ 9.1] infiniband efa_0: Failed to process command REG_MR (opcode 7) comp_status 7 err -22", "reg_mr nth=1 -> EINVAL"},
    {"[ 9.1] infiniband efa_0: Failed to allocate pd[-28]", "alloc_pd nth=1 -> ENOSPC"},
    {"rpcrdma: Recv: local length error (1/0xd7)", "completion queue=recv nth=1 -> status=LOC_LEN_ERR vendor_err=0xd7"},
    {"rpcrdma: FastReg: memory bind operation error (6/0x78)", "completion queue=send nth=1 -> status=MW_BIND_ERR vendor_err=0x78"},
    {"what():  [enforce fail at pair.cc:9] wc->status == IBV_WC_SUCCESS. 12 vs 0. Memory region send", "completion queue=send nth=1 -> status=RETRY_EXC_ERR"},
    {"F rdma.cc:9] Check failed: !(r = ibv_modify_qp(qp_, &attr, IBV_QP_STATE | IBV_QP_AV)) QP to Ready to Receive 101", "modify_qp to=RTR nth=1 -> ENETUNREACH"},
    {"[1.0] [n1:7:0] dc_mlx5.c:9 UCX ERROR ibv_modify_qp(DCI, RTS) failed : Invalid argument", "modify_qp to=RTS nth=1 -> EINVAL"},
    {"fio: rdma_create_event_channel fail", "rdma_create_event_channel nth=1 -> ENODEV"},
    {"RECV 7: IBV_WC_RETRY_EXC_ERR\nibv_post_recv failed with error 12", "completion queue=send nth=1 -> status=RETRY_EXC_ERR"},
    {"cmatose: failure connecting: Invalid argument", "rdma_connect nth=1 -> EINVAL"},
    {"udaddy: failure getting addr: No such device", "rdma_resolve_addr nth=1 -> ENODEV"},
    {"cmatose: listen request failed: Cannot allocate memory", "rdma_create_id nth=1 -> ENOMEM"},
    {"udaddy: failed to create reply AH", "create_ah nth=1 -> EINVAL"},
    {"No RDMA devices were detected", "get_device_list nth=1 -> ENOSYS"},
    {"Error when trying to query port", "query_port nth=1 -> EIO"},
    {"kv: receive work request completed with local length error (vendor 0x87)", "completion queue=recv nth=1 -> status=LOC_LEN_ERR vendor_err=0x87"},
    {"Couldn't get device attribute.", "query_device nth=1 -> EIO"},
    {"failed to create extended queue pair (QP): Operation not supported", "create_qp nth=1 -> EOPNOTSUPP"},
    {"kv: posting receive buffer failed: Cannot allocate memory", "post_recv nth=1 -> ENOMEM"},
    {"kv: cannot open HCA mlx5_0: Permission denied", "open_device nth=1 -> EACCES"},
    {"kv: protection domain allocation failed (Cannot allocate memory)", "alloc_pd nth=1 -> ENOMEM"},
    {"kv: failed to free protection domain: Input/output error", "dealloc_pd nth=1 -> EIO"},
    {"create qp: failed on ibv_cmd_create_qp with 22", "create_qp nth=1 -> EINVAL"},
};
// clang-format on

TEST(Logs, EachFormatIsRead) {
  for (const auto& [log, rules] : kCases) EXPECT_EQ(RulesOf(log), rules) << log;
}

TEST(Logs, OurOwnMessagesAreRead) {
  EXPECT_EQ(RulesOf(VerbStatus(Verb::kModifyQp, ETIMEDOUT,
                               "to RTR from GID ::1 (index 1) to GID ::2")
                        .ToString()),
            "modify_qp to=RTR nth=1 -> ETIMEDOUT");
  EXPECT_EQ(RulesOf(VerbStatus(Verb::kQueryGidTable, ENOTTY).ToString()),
            "query_gid nth=1 -> ENOTTY");
  EXPECT_EQ(RulesOf("a completion failed with IBV_WC_LOC_PROT_ERR (vendor_err "
                    "0x52) on the receive queue of the lane large (QP 9 of a)"),
            "completion qp=5 queue=recv nth=1 -> status=LOC_PROT_ERR "
            "vendor_err=0x52");
  EXPECT_EQ(RulesOf("sim0 port 1: async event IBV_EVENT_GID_CHANGE"),
            "traffic: post_send nth=1 -> pass optional; "
            "at traffic -> gid_change");
}

TEST(Logs, NoVerbIsSkippedUnread) {
  for (const VerbInfo& info : kAllVerbs) {
    if (info.convention == FailureConvention::kNever) continue;
    EXPECT_EQ(RulesOf(absl::StrCat(info.name, " EPERM")),
              absl::StrCat(InfoOf(info.family).name,
                           info.verb == Verb::kModifyQp ? " to=RTR" : "",
                           " nth=1 -> EPERM"));
  }
}

TEST(Logs, HarmlessLinesGiveNothing) {
  for (const absl::string_view log : {
           "n1:7:9 [3] NCCL INFO misc/ibvwrap.cc:90 ibv_reg_mr -> 2",
           "n1:7:9 [3] NCCL INFO dlvsym failed on ibv_reg_dmabuf_mr - "
           "undefined",
           "ibv_reg_mr returned 0",
           "ibv_poll_cq returned 16",
           "completion with status=IBV_WC_SUCCESS(0)",
           "ibv_get_cq_event: Resource temporarily unavailable",
           "Got async event : port active",
           "cc1plus: fatal error: Cannot allocate memory",
           "accept failed: Too many open files",
           "cm event RDMA_CM_EVENT_DISCONNECTED",
           "GET /index.html status 12",
           "Failed to allocate memory: Cannot allocate memory",
           "#3 0x7f00 in ibv_destroy_qp () from libibverbs.so.1",
       }) {
    EXPECT_EQ(RulesOf(log), "") << log;
  }
}

TEST(Logs, AStaleErrnoIsCalledUnknown) {
  const Plan plan =
      PlanOf("ibv_destroy_qp() failed: No such file or directory");
  ASSERT_EQ(plan.rules.size(), 1);
  EXPECT_EQ(plan.rules[0].effect.error, EBUSY);
  EXPECT_TRUE(absl::StrContains(plan.rules[0].comment,
                                "the errno is unknown, as ENOENT is stale"));
}

TEST(Logs, AnErrnoIsNotBorrowedFromTheNextMessage) {
  EXPECT_EQ(RulesOf("Failed to modify QP 3 to RTR\n"
                    "connect: Connection timed out"),
            "modify_qp to=RTR nth=1 -> EINVAL");
}

constexpr absl::string_view kIncident =
    "starting 8 ranks\n"
    "n1:7:9 [3] net_ib.cc:5 NCCL WARN NET/IB : Got completion with error 12, "
    "opcode 0, len 0, vendor err 129\n"
    "n1:7:9 [3] net_ib.cc:5 NCCL WARN NET/IB : Got completion with error 5, "
    "opcode 0, len 0, vendor err 249\n"
    " Failed status 1: wr_id 1 syndrom 0x68\n"
    " rcnt=6\n"
    "Couldn't destroy QP - Input/output error\n"
    "ibv_destroy_cq(send_cq) returned 16: Device or resource busy\n";

constexpr const char* kIncidentRules =
    "cause1: completion queue=send nth=1 -> status=RETRY_EXC_ERR "
    "vendor_err=0x81; "
    "expect completion -> status=WR_FLUSH_ERR; "
    "cause2: completion queue=recv after=cause1 nth=7 -> status=LOC_LEN_ERR "
    "vendor_err=0x68 "
    "optional; "
    "destroy_qp after=cause2 nth=1 -> EIO optional";

TEST(Logs, OnlyCausesAreInjected) {
  EXPECT_EQ(RulesOf(kIncident), kIncidentRules);
  EXPECT_EQ(VerdictOn(kIncident), LogPlan::Verdict::kCauseFound);
  EXPECT_EQ(PlanOf(kIncident).rules[3].comment,
            "job.log:6: Couldn't destroy QP - Input/output error\n"
            "guess: nth=1; the log does not say which one");
  EXPECT_EQ(RulesOf("Got async event : local catastrophic error\n"
                    "ibv_dereg_mr() failed: Input/output error"),
            "traffic: post_send nth=1 -> pass optional; "
            "at traffic -> device_fatal");
  EXPECT_EQ(RulesOf("ibv_set_ece failed: EOPNOTSUPP\nibv_resize_cq failed: "
                    "EOPNOTSUPP\nibv_reg_mr failed: EFAULT"),
            "reg_mr nth=1 -> EFAULT");
  EXPECT_EQ(
      RulesOf("wc status 12\nGot async event : port error"),
      "traffic: post_send nth=1 -> pass optional; at traffic -> port_down; "
      "expect completion -> status=RETRY_EXC_ERR");
}

TEST(Logs, WhatCannotBeToldIsSaidWithTheCandidates) {
  const LogPlan written = PlanFor(IncidentOf("ibv_modify_qp failed: EINVAL"));
  EXPECT_EQ(written.verdict, LogPlan::Verdict::kCannotTell);
  EXPECT_TRUE(
      absl::StrContains(written.plan.comment, "modify_qp to=RTS -> EINVAL"));
  EXPECT_EQ(VerdictOn("Couldn't send local address\nwc status 12"),
            LogPlan::Verdict::kCannotTell);
  for (const char* log :
       {"rdma_get_cm_events failed",
        "IBV_EVENT_QP_ACCESS_ERR\ncompletion with IBV_WC_LOC_PROT_ERR",
        "ib_iface.c:1 UCX  ERROR ibv_create_cq failed: ENOMEM",
        "libfabric:4:1::verbs:ep_ctrl:vrb_passive_ep():9<warn> rdma_bind_addr: "
        "Cannot allocate memory (12)"}) {
    EXPECT_EQ(PlanFor(IncidentOf(log)).verdict, LogPlan::Verdict::kCannotTell)
        << log;
  }
  Incident two_hosts = IncidentOf("ibv_reg_mr failed: ENOMEM");
  two_hosts.ReadText("other.log", "ibv_create_cq failed: EINVAL");
  EXPECT_EQ(PlanFor(two_hosts).verdict, LogPlan::Verdict::kCannotTell);
}

TEST(Logs, SaysWhenTheFirstSuchCallMayNotBeTheOne) {
  for (const char* log :
       {"start_buf reg_mr failed", "Couldn't get port info",
        "Failed to accept RDMA CM connection.",
        "IBV_WC_RETRY_EXC_ERR on the send queue of the lane credit (QP 9 of a)",
        "Couldn't post send: qp 0 scnt=0\n Data ex. method : rdma_cm",
        "rc_verbs_ep.c:9 Fatal: ibv_post_send() returned 12",
        "[n1:4:a:10] ud_verbs.c:9 Fatal: Send completion (wr_id=0x1 with "
        "error: "
        "local protection error",
        "connecting to b:1: the peer refused: ibv_create_qp failed with EIO"}) {
    EXPECT_TRUE(
        absl::StartsWith(PlanFor(IncidentOf(log)).warning, "cannot tell where"))
        << log;
  }
  for (const char* log :
       {"NCCL WARN Call to ibv_reg_mr failed with error Bad address",
        "Couldn't post send: qp 0 scnt=0\n Data ex. method : Ethernet"}) {
    EXPECT_EQ(VerdictOn(log), LogPlan::Verdict::kCauseFound) << log;
  }
}

TEST(Logs, TroubleThatIsNotUnderstoodIsListedOnce) {
  const Incident incident = IncidentOf(
      "rdma: ring 1 failed to warm up\ndisk error\nrdma: ring 2 failed to warm "
      "up\n");
  EXPECT_EQ(
      incident.unread(),
      std::vector<std::string>{"job.log:1: rdma: ring 1 failed to warm up"});
}

TEST(Logs, ACommandsStatusIsNoCompletionsAndIsListed) {
  for (const absl::string_view line :
       {"infiniband efa_0: Failed to process command GET_STATS (opcode 13) "
        "comp_status 1",
        "LNet: Timed out tx for 203.0.113.5@o2ib: 40 seconds",
        "efa:cq:efa_rdm_txe_handle_error():9<warn> err: 5, message: New "
        "words"}) {
    const Incident incident = IncidentOf(line);
    EXPECT_TRUE(incident.symptoms().empty()) << line;
    EXPECT_TRUE(absl::StrContains(DescribeUnread(incident), line)) << line;
  }
}

TEST(Logs, UnreachableDoesNotSayWhichSideItSpeaksFor) {
  EXPECT_EQ(VerdictOn("ignoring RDMA_CM_EVENT_UNREACHABLE event"),
            LogPlan::Verdict::kCannotTell);
}

TEST(Logs, ARunResemblesALogOnlyInItsOrder) {
  const Incident log =
      IncidentOf("[1] ibv_reg_mr failed: EFAULT\nwc status 12");
  EXPECT_TRUE(
      Compare(log, IncidentOf("ibv_reg_mr failed: EFAULT\nwc status 12"))
          .is_exact());
  EXPECT_FALSE(Compare(IncidentOf("near wc status 12\nfar wc status 12"),
                       IncidentOf("near wc status 12"))
                   .is_verbatim());
  EXPECT_FALSE(
      Compare(log, IncidentOf("wc status 12\nibv_reg_mr failed: EFAULT"))
          .is_whole());
  EXPECT_FALSE(
      Compare(log, IncidentOf("ibv_reg_mr failed: ENOMEM\nwc status 12"))
          .is_whole());
}

TEST(Logs, ConsequencesAloneSayThatTheCauseIsMissing) {
  const Plan plan =
      PlanOf("Work Request Flushed Error\nibv_dealloc_pd() failed: EBUSY\n");
  EXPECT_EQ(plan.rules.size(), 2);
  EXPECT_TRUE(plan.rules[0].expect && plan.rules[0].optional);
  EXPECT_TRUE(absl::StrContains(plan.comment, "the cause is missing"));
}

std::string EachLine(absl::string_view before, absl::string_view after) {
  std::string log;
  for (const absl::string_view line :
       absl::StrSplit(kIncident, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&log, before, line, after, "\n");
  }
  return log;
}

TEST(Logs, WrappingsGiveTheCleanPlanAndComments) {
  const std::string clean = FormatPlan(PlanOf(kIncident));
  const std::string text(kIncident);
  const std::vector<std::string> logs = {
      EachLine("", "\r"),
      EachLine("\x1b[1;31m", "\x1b[0m"),
      EachLine("#033[31m", "#033[m"),
      EachLine("[1,3]<stderr>:", ""),
      EachLine("[rank3]: ", ""),
      EachLine(" 12: ", ""),
      EachLine("gpu-07: ", ""),
      EachLine("trainer_1  | ", ""),
      EachLine("(Worker pid=31, ip=10.0.0.3) ", ""),
      EachLine("[pod/job-0/main] 2030-01-02T03:04:05.6Z ", ""),
      EachLine("2030-01-02T03:04:05.678Z stderr F ", ""),
      EachLine("Jan  2 03:04:05 gpu-07 train[31]: ", ""),
      EachLine(R"({"log":"\u001b[31m)", R"(\n","stream":"stderr"})"),
      EachLine(R"({"k":{"pod":"a"},"message":"{\"msg\":\")", R"(\"}"})"),
      absl::StrReplaceAll(text, {{"rr", std::string("r\0\xfe\x01r", 5)}}),
      "\xff\xfe" + Utf16(text, false),
      "\xfe\xff" + Utf16(text, true),
      Utf16(text, true),  // Not decoded, but zero bytes are passed over.
      std::string(4096, '\0') + text,
      Gzip(text),
      Gzip(text.substr(0, 90)) + Gzip(text.substr(90)),
      Gzip("\xff\xfe" + Utf16(EachLine("", "\r"), false)),
  };
  for (size_t i = 0; i < logs.size(); ++i) {
    EXPECT_EQ(FormatPlan(PlanOf(logs[i])), clean) << "wrapping " << i;
  }
}

TEST(Logs, JoinedWrappedAndInterleavedLinesAreRead) {
  EXPECT_EQ(RulesOf(absl::StrReplaceAll(kIncident, {{"\n", " "}})),
            kIncidentRules);
  EXPECT_EQ(RulesOf(absl::StrReplaceAll(kIncident, {{"len 0, ", "len 0,\n"},
                                                    {"put/out", "put/o\nut"}})),
            kIncidentRules);
  EXPECT_EQ(RulesOf("0: Failed status 12: wr_id 0 syndrom 0x81\n"
                    "1: Failed status 1: wr_id 0 syndrom 0x68\n"
                    "0: scnt=9, ccnt=4\n"
                    "1: rcnt=2\n"),
            "cause1: completion queue=send nth=5 -> status=RETRY_EXC_ERR "
            "vendor_err=0x81; completion queue=recv after=cause1 nth=3 -> "
            "status=LOC_LEN_ERR vendor_err=0x68 optional");
  EXPECT_EQ(RulesOf(R"({"MESSAGE":[114,101,103,95,109,114,32,69,73,79]})"),
            "reg_mr nth=1 -> EIO");
}

TEST(Logs, AMessageIsFoundAcrossThePiecesOfAHugeLine) {
  EXPECT_EQ(RulesOf(std::string(LineReader::kLongestLine - 9, '.') +
                    " ibv_dereg_mr failed: EIO " + std::string(5000, '.')),
            "dereg_mr nth=1 -> EIO");
}

TEST(Logs, LinesDoNotDependOnHowTheBytesArrive) {
  for (const std::string& bytes :
       {std::string("a\r\n\rb\nc"),
        Gzip("\xff\xfe" + Utf16("a\r\n\rb\nc", false))}) {
    std::string seen;
    LineReader reader([&](absl::string_view line, uint64_t number) {
      absl::StrAppend(&seen, number, line, " ");
    });
    for (const char c : bytes) ASSERT_TRUE(reader.Feed({&c, 1}).ok());
    EXPECT_TRUE(reader.Finish().ok());
    EXPECT_EQ(seen, "1a 2 3b 4c ");
  }
}

TEST(Logs, DamagedOrForeignCompressionIsNamed) {
  const std::string whole = Gzip(std::string(kIncident));
  Incident incident;
  EXPECT_EQ(ReadAs("a", whole.substr(0, whole.size() - 6), incident).message(),
            "its gzip data is cut off");
  EXPECT_EQ(incident.symptoms().size(), 5);
  EXPECT_TRUE(absl::StrContains(
      ReadAs("a", "\x28\xb5\x2f\xfd...", incident).message(), "zstdcat"));
}

TEST(Logs, RepeatsAreCountedAndDifferentFailuresBounded) {
  std::string log;
  for (int i = 0; i < 3; ++i) log += "ibv_reg_mr failed: ENOMEM\n";
  EXPECT_TRUE(absl::StrContains(PlanOf(log).rules.at(0).comment, "2 more"));
  for (const absl::string_view verb : {"alloc_pd", "create_cq", "create_qp"}) {
    for (int error = 60; error < 130; ++error) {
      absl::StrAppend(&log, verb, " returned ", error, "\n");
    }
  }
  const Plan plan = PlanOf(log);
  EXPECT_EQ(IncidentOf(log).symptoms().size(), Incident::kMostSymptoms);
  EXPECT_TRUE(absl::StrContains(plan.comment, "11 more lines were left out"));
}

TEST(Logs, NoTextEscapesItsComment) {
  Incident incident;
  const std::string attack = "at 1ms -> crash";
  ASSERT_TRUE(ReadAs("x\n" + attack + "\r" + attack,
                     absl::StrCat("{\"log\":\"reg_mr EIO \\u2028", attack,
                                  "\\u0085\\f\\u000b", attack, "\"}"),
                     incident)
                  .ok());
  const absl::StatusOr<Plan> read =
      ParsePlan(FormatPlan(PlanFor(incident).plan));
  ASSERT_TRUE(read.ok()) << read.status();
  ASSERT_EQ(read->rules.size(), 1);
  EXPECT_EQ(FormatRule(read->rules[0]), "reg_mr nth=1 -> EIO");
}

TEST(LogsProperty, AnyDamagedLogGivesAPlanThatReadsBackEqual) {
  constexpr absl::string_view kNoise[] = {
      "\n",          "\r",    "\"",   "\\", "\\u",
      "{\"log\":\"", "\x1b[", "0x",   "#",  "99999999999999999999",
      "(",           "-",     "\xff", ""};
  size_t rules = 0;
  for (uint64_t seed = 1; seed <= 250; ++seed) {
    std::mt19937_64 random(seed);
    std::string log;
    for (int i = 0; i < 3; ++i) {
      absl::StrAppend(&log, kCases[random() % std::size(kCases)].log, "\n");
    }
    for (uint64_t edits = random() % 8; edits > 0; --edits) {
      const size_t at = random() % log.size();
      const size_t length = random() % 4;
      log.replace(at, length,
                  std::string(kNoise[random() % std::size(kNoise)]));
    }
    if (seed % 10 == 0) {
      log = Gzip(log);
      log[random() % log.size()] ^= 0x10;
    }
    const Plan plan = PlanOf(log);
    const absl::StatusOr<Plan> read = ParsePlan(FormatPlan(plan));
    ASSERT_TRUE(read.ok()) << "seed " << seed << ": " << read.status();
    ASSERT_TRUE(*read == plan) << "seed " << seed;
    rules += plan.rules.size();
  }
  EXPECT_GT(rules, 400);
}

}  // namespace
}  // namespace faultline::faults
