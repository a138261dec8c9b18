#include "transport/connection/owned_qps.h"

#include <cassert>
#include <cstring>
#include <utility>

#include "transport/connection/connection.h"
#include "transport/connection/connection_table.h"

namespace faultline::internal {
namespace {

bool SameNeeds(const ibv_qp_init_attr& a, const ibv_qp_init_attr& b) {
  return a.send_cq == b.send_cq && a.recv_cq == b.recv_cq && a.srq == b.srq &&
         std::memcmp(&a.cap, &b.cap, sizeof(a.cap)) == 0;
}

}  // namespace

OwnedQps::OwnedQps(ConnectionTable& table, Connection& connection)
    : table_(table),
      connection_(connection),
      retired_(table.retired(connection.device())) {}

void OwnedQps::Plan(QueuePairs& qps, QpSpec spec,
                    std::vector<SpareQp>& spares) {
  QueuePairs::Lane& plan = qps.lanes.emplace_back();
  plan.request.qp_type = IBV_QPT_RC;
  plan.request.send_cq = spec.send_cq.get();
  plan.request.recv_cq = spec.recv_cq.get();
  plan.request.srq = spec.srq.get();
  plan.request.cap = spec.cap;
  plan.access = spec.access;
  if (connection_.device().attr().atomic_cap == IBV_ATOMIC_NONE) {
    plan.access &= ~unsigned{IBV_ACCESS_REMOTE_ATOMIC};
  }
  plan.service_level = static_cast<uint8_t>(
      spec.service_level < 0 ? qps.options->service_level : spec.service_level);

  Lane& lane = lanes_.emplace_back();
  lane.spec = std::move(spec);
  for (SpareQp& spare : spares) {
    if (!spare.qp || !SameNeeds(spare.request, plan.request)) continue;
    lane.qp = std::exchange(spare.qp, {});
    lane.rearmed = true;
    plan.qp = lane.qp.get();
    plan.granted = spare.granted;
    table_.RouteEvents(plan.qp, &connection_);
    table_.env().counters->rearmed_queue_pairs.Add();
    break;
  }
}

void OwnedQps::AdoptNew(const QueuePairs& qps) {
  assert(qps.lanes.size() == lanes_.size());
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = lanes_[i];
    ibv_qp* const made = qps.lanes[i].qp;
    if (made == nullptr || lane.qp) continue;
    lane.qp = connection_.device().Adopt(made);
    lane.qp.resource()->Hold(lane.spec.send_cq.resource());
    lane.qp.resource()->Hold(lane.spec.recv_cq.resource());
    lane.qp.resource()->Hold(lane.spec.srq.resource());
    table_.RouteEvents(made, &connection_);
  }
}

void OwnedQps::NoteHalted(const QueuePairs& qps) {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    lanes_[i].fenced |= qps.lanes[i].halted;
  }
}

void OwnedQps::RetireIdentities(const QueuePairs& qps, bool quiet) {
  if (std::exchange(identities_retired_, true)) return;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const QueuePairs::Lane& lane = qps.lanes[i];
    const bool exact = quiet && lane.next_psns_known;
    retired_.Retire(
        lanes_[i].retired_slot, lane.qp->qp_num,
        PsnWindow::InFlight(lane.first_send_psn, lane.next_send_psn, exact),
        PsnWindow::InFlight(lane.first_receive_psn, lane.next_receive_psn,
                            exact));
  }
}

std::vector<SpareQp> OwnedQps::MakeSpares(const QueuePairs& qps) {
  assert(fenced() && identities_retired_);
  std::vector<SpareQp> spares;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    table_.RouteEvents(lanes_[i].qp.get(), nullptr);
    retired_.StartExpiry(lanes_[i].retired_slot);
    spares.push_back({.qp = std::move(lanes_[i].qp),
                      .request = qps.lanes[i].request,
                      .granted = qps.lanes[i].granted});
  }
  return spares;
}

void OwnedQps::Destroy() {
  for (Lane& lane : lanes_) {
    if (!lane.qp) continue;
    ++with_reaper_;
    table_.RouteEvents(lane.qp.get(), nullptr);
    lane.qp.resource()->Observe([this, &lane](const absl::Status& status) {
      lane.destroy_error = status;
      if (status.ok()) {
        --with_reaper_;
        lane.fenced = true;
        retired_.StartExpiry(lane.retired_slot);
      }
      connection_.Wake();
    });
    lane.qp.reset();
  }
}

bool OwnedQps::IsRearmedAndWell(const ibv_qp* qp) const {
  for (const Lane& lane : lanes_) {
    if (lane.qp.get() != qp || !lane.rearmed) continue;
    ibv_qp_attr attr = {};
    ibv_qp_init_attr init = {};
    return table_.env().verbs.QueryQp(lane.qp.get(), &attr, IBV_QP_STATE,
                                      &init) == 0 &&
           attr.qp_state == IBV_QPS_RTS;
  }
  return false;
}

void OwnedQps::Clear() {
  // The reaper's observers refer to the lanes.
  assert(with_reaper_ == 0);
  lanes_.clear();
}

absl::Status OwnedQps::DestroyError() const {
  absl::Status error;
  for (const Lane& lane : lanes_) error.Update(lane.destroy_error);
  return error;
}

}  // namespace faultline::internal
