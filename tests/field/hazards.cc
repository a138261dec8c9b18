#include "tests/field/hazards.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <memory>
#include <set>
#include <utility>

#include "transport/verbs/verbs.h"

namespace faultline::field {
namespace {

// What the hosts' devices have said of themselves.
struct DeviceLimits {
  std::set<ibv_mtu> mtus;
  int least_read_depth = INT_MAX;
};

class HazardSpy final : public ForwardingVerbs {
 public:
  HazardSpy(Verbs& below, sim::World& world, HazardsSeen& seen,
            std::shared_ptr<DeviceLimits> limits)
      : ForwardingVerbs(below),
        world_(world),
        seen_(seen),
        limits_(std::move(limits)) {}

  int QueryPort(ibv_context* context, uint8_t port,
                ibv_port_attr* attr) override {
    const int result = below().QueryPort(context, port, attr);
    if (result == 0) limits_->mtus.insert(attr->active_mtu);
    NoteIf(limits_->mtus.size() > 1, Hazard::kUnequalMtus);
    return result;
  }

  ibv_cq* CreateCq(ibv_context* context, int entries, void* user,
                   ibv_comp_channel* channel, int vector) override {
    NoteIf(first_cq_entries_ != 0 && entries > first_cq_entries_,
           Hazard::kCqOutgrown);
    if (first_cq_entries_ == 0) first_cq_entries_ = entries;
    return below().CreateCq(context, entries, user, channel, vector);
  }

  ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, int access) override {
    ibv_mr* const mr = below().RegMr(pd, address, length, access);
    NoteIf(mr == nullptr && errno == ENOMEM, Hazard::kOverLockedMemoryLimit);
    return mr;
  }

  int GetCqEvent(ibv_comp_channel* channel, ibv_cq** cq, void** user) override {
    const int result = below().GetCqEvent(channel, cq, user);
    if (result == 0) woken_[channel].insert(*cq);
    NoteIf(woken_[channel].size() > 1, Hazard::kEventsOfTwoCqs);
    return result;
  }

  int GetAsyncEvent(ibv_context* context, ibv_async_event* event) override {
    const int result = below().GetAsyncEvent(context, event);
    saw_last_wqe_ |=
        result == 0 && event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
    return result;
  }

  ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* attr) override {
    ibv_qp* const qp = below().CreateQp(pd, attr);
    if (qp != nullptr) live_[qp->qp_num] = {.has_srq = attr->srq != nullptr};
    return qp;
  }

  int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask) override {
    const int result = below().ModifyQp(qp, attr, mask);
    if (result != 0) return result;
    live_[qp->qp_num].in_error = attr->qp_state == IBV_QPS_ERR;
    if (attr->qp_state == IBV_QPS_RTR) {
      NoteIf(destroyed_.contains(qp->qp_num), Hazard::kQpNumberConnectedAgain);
    } else if (attr->qp_state == IBV_QPS_RTS) {
      ibv_device_attr own = {};
      below().QueryDevice(qp->context, &own);
      limits_->least_read_depth =
          std::min(limits_->least_read_depth, own.max_qp_rd_atom);
      NoteIf(attr->max_rd_atomic == limits_->least_read_depth &&
                 attr->max_rd_atomic < own.max_qp_rd_atom,
             Hazard::kReadDepthOfWeakerPeer);
    }
    return result;
  }

  int PostSend(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) override {
    NotePosted(qp, chain);
    return below().PostSend(qp, chain, bad);
  }

  int PostRecv(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** bad) override {
    NotePosted(qp, chain);
    return below().PostRecv(qp, chain, bad);
  }

  int DestroyQp(ibv_qp* qp) override {
    const uint32_t number = qp->qp_num;
    const int result = below().DestroyQp(qp);
    if (result != 0) return result;
    const bool in_error = live_[number].in_error;
    NoteIf(in_error, Hazard::kQpDestroyedInError);
    NoteIf(in_error && live_[number].has_srq && !saw_last_wqe_,
           Hazard::kSrqQpDestroyedWithoutLastWqe);
    live_.erase(number);
    destroyed_.insert(number);
    return result;
  }

  int PollCq(ibv_cq* cq, int most, ibv_wc* completions) override {
    const int count = below().PollCq(cq, most, completions);
    for (int i = 0; i < count; ++i) {
      const ibv_wc& wc = completions[i];
      if (!destroyed_.contains(wc.qp_num)) continue;
      const auto owner = live_.find(wc.qp_num);
      NoteIf(owner == live_.end(), Hazard::kCompletionOfDestroyedQp);
      NoteIf(owner != live_.end() && !owner->second.has_srq &&
                 !owner->second.posted.contains(wc.wr_id),
             Hazard::kOldCompletionWithNewQpsNumber);
    }
    return count;
  }

 private:
  struct Qp {
    bool in_error = false;
    bool has_srq = false;
    std::set<uint64_t> posted = {};  // Each wr_id.
  };

  template <typename Request>
  void NotePosted(const ibv_qp* qp, const Request* chain) {
    for (; chain != nullptr; chain = chain->next) {
      live_[qp->qp_num].posted.insert(chain->wr_id);
    }
  }

  void NoteIf(bool arose, Hazard hazard) {
    if (arose) seen_.emplace(hazard, world_.now());
  }

  sim::World& world_;
  HazardsSeen& seen_;
  const std::shared_ptr<DeviceLimits> limits_;
  int first_cq_entries_ = 0;
  bool saw_last_wqe_ = false;
  std::map<const ibv_comp_channel*, std::set<const ibv_cq*>> woken_;
  std::map<uint32_t, Qp> live_;  // By number.
  std::set<uint32_t> destroyed_;
};

}  // namespace

void WatchForHazards(sim::World& world, HazardsSeen& seen) {
  world.AddLayer([&world, &seen, limits = std::make_shared<DeviceLimits>()](
                     sim::Host&, Verbs& below) {
    return std::make_unique<HazardSpy>(below, world, seen, limits);
  });
}

}  // namespace faultline::field
