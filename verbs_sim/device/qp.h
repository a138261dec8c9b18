// A queue pair: its attributes, its state, and what a change of state does.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_QP_H_
#define FAULTLINE_VERBS_SIM_DEVICE_QP_H_

#include <infiniband/verbs.h>

#include <cassert>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "verbs_sim/device/cq.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/objects.h"
#include "verbs_sim/device/packet.h"
#include "verbs_sim/device/requester.h"
#include "verbs_sim/device/responder.h"
#include "verbs_sim/device/work.h"
#include "verbs_sim/objects/fault_points.h"

namespace faultline::sim::nic {

// What modify_qp sets, apart from the PSNs. RESET clears it.
struct QpAttributes {
  uint32_t mtu = 0;  // In bytes.
  uint32_t dest_qpn = 0;
  uint32_t qkey = 0;
  unsigned access = 0;
  uint16_t pkey_index = 0;
  uint8_t max_rd_atomic = 0;
  uint8_t max_dest_rd_atomic = 0;
  uint8_t min_rnr_timer = 0;
  uint8_t timeout = 0;
  uint8_t retry_cnt = 0;
  uint8_t rnr_retry = 0;
  Port* port = nullptr;
  Path path;
};

struct Qp final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kQp;
  using Object::Object;
  void Release() override;

  // False once it is destroyed, or its device or host has died.
  bool running() const {
    return alive() && !device.dead && !process.node.crashed;
  }
  bool receiving() const {
    return state >= IBV_QPS_RTR && state != IBV_QPS_ERR && running();
  }
  RecvQueue& receives() { return srq != nullptr ? srq->queue : own_receives; }
  const Pd& receive_pd() const { return srq != nullptr ? *srq->pd : *pd; }
  // Whether the answer to this read or atomic comes inside its completion.
  bool FetchesIntoCqe(const SendRequest& request) const {
    return signals_all && FetchesData(request.opcode) &&
           CqeData::Fits(profile(), request.length);
  }
  // From INIT on.
  uint16_t pkey() const { return attr.port->Pkey(attr.pkey_index); }
  // The QP that this one is connected to, if that is mutual and it is
  // receiving.
  Qp* Peer() const;
  // The same, if packets would now get there and back.
  Qp* ReachablePeer() {
    if (reachable_epoch != network.epoch()) {
      reachable_epoch = network.epoch();
      reachable = FindReachablePeer();
    }
    assert(reachable == FindReachablePeer());
    return reachable;
  }
  // Starts to load the QP that this one sends to, ahead of a message.
  void PrefetchPeer() const;
  // For a datagram, `far_end` is the other port.
  [[gnu::noinline]] QpSite Site(const Port* far_end = nullptr) const;

  // `reason` is empty when modify_qp asks.
  void MoveTo(ibv_qp_state next, absl::string_view reason = {});
  // Flushes what is queued in ERR or SQE, when the profile says to.
  [[gnu::noinline]] void StartFlush();
  void FlushEverything();
  // Sends SQ_DRAINED if it is owed and due.
  [[gnu::noinline]] void CheckDrained();
  // Call on acting on a packet. Reports one that is stale.
  void NoteAccepted(const Packet& packet);
  // Keeps the reason for a failed request, for Fabric::LastRefusal.
  [[gnu::cold, gnu::noinline]] void Explain(absl::string_view reason) const;
  uint32_t VendorError(ibv_wc_status status) const;

  // In the order that keeps a message to few cache lines.
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_state state = IBV_QPS_RESET;
  uint32_t number = 0;
  bool signals_all = false;
  bool owes_drained_event = false;
  uint32_t send_depth = 0;
  uint32_t completions_queued = 0;
  uint32_t groups_joined = 0;
  ibv_qp_cap cap = {};  // As reported.
  Pd* pd = nullptr;
  Cq* send_cq = nullptr;
  Cq* recv_cq = nullptr;
  Srq* srq = nullptr;

  // Stamps from Network::NextStamp. Each creation or reset begins an
  // incarnation; `peer` is the one that this is known to talk to, or 0.
  uint64_t incarnation = 0;
  uint64_t connected = 0;
  uint64_t peer = 0;

  // ReachablePeer's last answer.
  Qp* reachable = nullptr;
  uint64_t reachable_epoch = 0;

  QpAttributes attr;
  Requester requester{*this};
  Responder responder{*this};
  RecvQueue own_receives;
  ibv_qp_ex extended = {};
  ibv_qp& abi = extended.qp_base;

 private:
  void Reset(bool remove_completions);
  Qp* Addressee() const;
  [[gnu::noinline]] Qp* FindReachablePeer() const;
  void PairWithPeer();
  bool FlushOne();
  void Flush();

  bool owes_last_wqe_event_ = false;
  bool stale_reported_ = false;
  MemberTimer<Qp, &Qp::Flush> flush_timer_{*this};
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_QP_H_
