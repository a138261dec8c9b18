// Races in the code that handles a fault. In the usual order each is harmless.
#include <utility>

#include "tests/specimens/specimen.h"

namespace faultline::specimens {
namespace {

// F12: one thread evicts a failed QP while another, which has just seen it
// alive, posts to it.
bool PostRacesEviction(Rig& rig, bool fixed) {
  if (!rig.Open()) return false;
  if (rig.Write(1)) return true;
  bool open = true;
  int posting = 0;
  rig.Together(
      [&] {
        if (!open) return;
        ++posting;
        rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 2));
        --posting;
      },
      [&] {
        open = false;
        while (fixed && posting != 0) rig.Sleep(absl::Milliseconds(100));
        rig.Destroy(&Verbs::DestroyQp, rig.qp);
      });
  return false;
}

// F13: the event thread and the CQ thread each conclude that the drain is over.
bool TwoThreadsFinishOneDrain(Rig& rig, bool fixed) {
  if (!rig.Open()) return false;
  if (rig.Write(1)) return true;
  bool claimed = false;
  const auto finish = [&] {
    if (fixed && std::exchange(claimed, true)) return;
    rig.Destroy(&Verbs::DestroyQp, rig.qp);
  };
  rig.Together(finish, finish);
  return false;
}

// F17: two callers find the connection missing, and each makes one.
bool TwoCallersReconnect(Rig& rig, bool fixed) {
  if (!rig.OpenQueues()) return false;
  if ((rig.qp = rig.NewQp()) != nullptr) return true;
  bool connecting = false;
  const auto reconnect = [&] {
    if (rig.qp != nullptr || (fixed && std::exchange(connecting, true))) return;
    if (ibv_qp* fresh = rig.NewQp()) rig.qp = fresh;
  };
  rig.Together(reconnect, reconnect);
  return rig.qp != nullptr;
}

// F29: with the send queue full, the poster sleeps until a completion. One that
// lands between the poll and the arming raises no event.
bool CompletionLandsBeforeArming(Rig& rig, bool fixed) {
  if (!rig.Open({.channel = true}) ||
      !rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 1))) {
    return false;
  }
  if (rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 2))) {
    return rig.Completes(1) && rig.Completes(2);
  }
  if (rig.Completes(1, absl::ZeroDuration())) return rig.Write(2);
  if (rig.verbs.ReqNotifyCq(rig.cq, 0) != 0) return false;
  if (fixed && rig.Completes(1, absl::ZeroDuration())) return rig.Write(2);
  return rig.Readable(rig.channel->fd, fixed ? kPatience : kForEver) &&
         rig.Completes(1) && rig.Write(2);
}

}  // namespace

std::vector<Specimen> RaceSpecimens() {
  return {SPECIMEN(PostRacesEviction, kUseAfterDestroy, kFaultAndOrder),
          SPECIMEN(TwoThreadsFinishOneDrain, kUseAfterDestroy, kFaultAndOrder),
          SPECIMEN(TwoCallersReconnect, kLeak, kFaultAndOrder),
          SPECIMEN(CompletionLandsBeforeArming, kHang, kFaultAndOrder)};
}

}  // namespace faultline::specimens
