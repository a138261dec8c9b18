#include "transport/connection/queue_pairs.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

constexpr uint8_t kHopLimit = 64;
constexpr size_t kSubnetPrefixBytes = 8;

// EINVAL names no attribute, so the error gives them all.
std::string DescribeMove(const QueuePairs& qps, const ibv_qp_attr& attr) {
  switch (attr.qp_state) {
    case IBV_QPS_INIT:
      return absl::StrFormat(
          "to INIT with port_num=%d qp_access_flags=%#x pkey_index=%d",
          attr.port_num, attr.qp_access_flags, attr.pkey_index);
    case IBV_QPS_RTR:
      return absl::StrFormat(
          "to RTR from GID %s (index %d) to GID %s (LID %d) with path_mtu=%d "
          "dest_qp_num=%d max_dest_rd_atomic=%d min_rnr_timer=%d sl=%d "
          "traffic_class=%d",
          FormatGid(qps.path.address.gid), qps.path.gid_index,
          FormatGid(qps.peer->gid), attr.ah_attr.dlid, MtuBytes(attr.path_mtu),
          attr.dest_qp_num, attr.max_dest_rd_atomic, attr.min_rnr_timer,
          attr.ah_attr.sl, attr.ah_attr.grh.traffic_class);
    case IBV_QPS_RTS:
      return absl::StrFormat(
          "to RTS with timeout=%d retry_cnt=%d rnr_retry=%d max_rd_atomic=%d",
          attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.max_rd_atomic);
    default:
      return absl::StrCat("to ", kQpStateNames.Name(attr.qp_state));
  }
}

absl::Status MoveQp(const QueuePairs& qps, ibv_qp* qp, ibv_qp_state state,
                    ibv_qp_attr attr = {}, int mask = 0) {
  attr.qp_state = state;
  const int error = ErrnoOf(Verb::kModifyQp,
                            qps.verbs.ModifyQp(qp, &attr, mask | IBV_QP_STATE));
  if (error == 0) return absl::OkStatus();
  return VerbStatus(Verb::kModifyQp, error, DescribeMove(qps, attr));
}

// Some drivers report success and leave the QP as it was. Fills in `now`
// whenever the QP can be queried.
absl::Status MoveAndCheck(const QueuePairs& qps, ibv_qp* qp, ibv_qp_state state,
                          std::optional<ibv_qp_attr>& now) {
  absl::Status status = MoveQp(qps, qp, state);
  ibv_qp_attr attr = {};
  ibv_qp_init_attr init = {};
  const int error = ErrnoOf(
      Verb::kQueryQp,
      qps.verbs.QueryQp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN,
                        &init));
  status.Update(VerbStatus(Verb::kQueryQp, error));
  if (error != 0) return status;
  now = attr;
  if (attr.qp_state == state) return absl::OkStatus();
  status.Update(absl::InternalError(absl::StrCat(
      "a QP is in ", kQpStateNames.Name(attr.qp_state), " after a move to ",
      kQpStateNames.Name(state), " that succeeded")));
  return status;
}

absl::Status CreateLaneQp(const QueuePairs& qps, QueuePairs::Lane& lane) {
  uint32_t inline_bytes =
      std::min(lane.request.cap.max_inline_data, qps.quirks.max_inline_bytes);
  for (;;) {
    ibv_qp_init_attr attr = lane.request;
    attr.cap.max_inline_data = inline_bytes;
    errno = 0;
    lane.qp = qps.verbs.CreateQp(qps.pd, &attr);
    if (lane.qp != nullptr) {
      lane.granted = attr.cap;
      lane.granted.max_inline_data =
          std::min(attr.cap.max_inline_data, qps.quirks.max_inline_bytes);
      return absl::OkStatus();
    }
    // bnxt_re refuses capacities that it lacks without setting errno.
    const int error = errno == 0 ? EINVAL : ErrnoOf(Verb::kCreateQp, lane.qp);
    if (error != EINVAL || inline_bytes == 0) {
      const ibv_qp_cap& cap = lane.request.cap;
      return VerbStatus(
          Verb::kCreateQp, error,
          absl::StrFormat("max_send_wr=%d max_recv_wr=%d max_send_sge=%d "
                          "max_recv_sge=%d max_inline_data=%d",
                          cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge,
                          cap.max_recv_sge, inline_bytes));
    }
    inline_bytes = inline_bytes > 32 ? inline_bytes / 2 : 0;
  }
}

ibv_ah_attr AddressOfPeer(const QueuePairs& qps, uint8_t service_level) {
  ibv_ah_attr address = {};
  address.port_num = qps.port;
  address.dlid = qps.peer->lid;
  address.sl = service_level;
  const bool same_subnet =
      std::memcmp(qps.peer->gid.data(), qps.path.address.gid.data(),
                  kSubnetPrefixBytes) == 0;
  if (!qps.path.needs_grh && same_subnet) return address;
  address.is_global = 1;
  std::memcpy(address.grh.dgid.raw, qps.peer->gid.data(), qps.peer->gid.size());
  address.grh.sgid_index = static_cast<uint8_t>(qps.path.gid_index);
  address.grh.hop_limit = kHopLimit;
  address.grh.traffic_class = static_cast<uint8_t>(qps.options->dscp << 2);
  return address;
}

absl::Status MoveToRtr(const QueuePairs& qps, const QueuePairs::Lane& lane,
                       int extra_mask) {
  ibv_qp_attr attr = {};
  attr.ah_attr = AddressOfPeer(qps, lane.service_level);
  attr.path_mtu = qps.PathMtu();
  attr.dest_qp_num = lane.peer_qp_number;
  attr.rq_psn = lane.first_receive_psn;
  attr.max_dest_rd_atomic = qps.read_depth;
  attr.min_rnr_timer = static_cast<uint8_t>(qps.options->rnr_timer);
  attr.pkey_index = qps.path.pkey_index;
  return MoveQp(qps, lane.qp, IBV_QPS_RTR, attr,
                extra_mask | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                    IBV_QP_MIN_RNR_TIMER);
}

absl::Status MoveToRts(const QueuePairs& qps, const QueuePairs::Lane& lane) {
  ibv_qp_attr attr = {};
  attr.sq_psn = lane.first_send_psn;
  attr.timeout = static_cast<uint8_t>(qps.options->ack_timeout);
  attr.retry_cnt = static_cast<uint8_t>(
      std::min(qps.options->retry_count, qps.quirks.max_retry_count));
  attr.rnr_retry = static_cast<uint8_t>(qps.options->rnr_retry_count);
  attr.max_rd_atomic = qps.read_depth;
  return MoveQp(qps, lane.qp, IBV_QPS_RTS, attr,
                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

ibv_mtu QueuePairs::PathMtu() const {
  return std::min(path.address.mtu, peer->mtu);
}

absl::Status QueuePairs::Prepare() {
  const absl::StatusOr<Path> chosen =
      PortQuery(verbs, context, port)
          .ChoosePath(*options, platform, peer, bootstrap);
  if (!chosen.ok()) return chosen.status();
  path = *chosen;
  for (Lane& lane : lanes) {
    if (lane.qp == nullptr) {
      absl::Status created = CreateLaneQp(*this, lane);
      if (!created.ok()) return created;
    }
    ibv_qp_attr attr = {};
    attr.port_num = port;
    attr.pkey_index = path.pkey_index;
    attr.qp_access_flags = lane.access;
    absl::Status moved =
        MoveQp(*this, lane.qp, IBV_QPS_INIT, attr,
               IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (!moved.ok()) return moved;
  }
  return absl::OkStatus();
}

absl::Status QueuePairs::Activate() {
  const PortQuery query(verbs, context, port);
  const absl::StatusOr<int> index = query.FindGidIndex(path.address);
  if (!index.ok()) return index.status();
  path.gid_index = *index;
  int extra_mask = 0;
  if (path.pkey_table_length != 0) {
    // A dialer chose its key before it knew the peer's.
    const absl::StatusOr<PkeySlot> slot =
        query.FindPkey(*options, path.pkey_table_length, peer);
    if (!slot.ok()) return slot.status();
    if (slot->index != path.pkey_index) extra_mask = IBV_QP_PKEY_INDEX;
    path.pkey_index = slot->index;
    path.address.pkey = slot->pkey;
  }
  for (const Lane& lane : lanes) {
    absl::Status status = MoveToRtr(*this, lane, extra_mask);
    if (status.ok()) status = MoveToRts(*this, lane);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status QueuePairs::Halt() {
  absl::Status status;
  for (Lane& lane : lanes) {
    std::optional<ibv_qp_attr> now;
    status.Update(MoveAndCheck(*this, lane.qp, IBV_QPS_ERR, now));
    if (!now.has_value()) continue;
    lane.next_send_psn = now->sq_psn;
    lane.next_receive_psn = now->rq_psn;
    lane.next_psns_known = true;
    lane.halted = now->qp_state == IBV_QPS_ERR;
  }
  return status;
}

absl::Status QueuePairs::Reset() {
  for (const Lane& lane : lanes) {
    std::optional<ibv_qp_attr> now;
    absl::Status status = MoveAndCheck(*this, lane.qp, IBV_QPS_RESET, now);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace faultline::internal
