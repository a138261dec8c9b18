// Bugs in set-up and teardown that one fault shows.
#include <array>

#include "gtest/gtest.h"
#include "tests/specimens/specimen.h"

namespace faultline::specimens {
namespace {

// F01: nobody owns the QP until it is connected.
bool FailedConnectLeavesItsQp(Rig& rig, bool fixed) {
  ibv_qp* qp = rig.OpenQueues() ? rig.NewQp() : nullptr;
  if (qp == nullptr) return false;
  if (fixed) rig.qp = qp;
  if (!rig.Connect(qp)) return false;
  rig.qp = qp;
  return true;
}

// F02: the slot goes back before the kernel has agreed.
bool RetriedDestroyReleasesTwice(Rig& rig, bool fixed) {
  if (!rig.OpenQueues() || (rig.qp = rig.NewQp()) == nullptr) return false;
  int slots_in_use = 1;
  for (int i = 0; i < kTries && rig.qp != nullptr; ++i) {
    if (!fixed) --slots_in_use;
    if (rig.verbs.DestroyQp(rig.qp) != 0) continue;
    if (fixed) --slots_in_use;
    rig.qp = nullptr;
  }
  EXPECT_GE(slots_in_use, 0);
  return true;
}

// F03: the buffer is reused whatever dereg_mr said, and the peer's key works.
bool BufferReusedAfterFailedDereg(Rig& rig, bool fixed) {
  if (!rig.Open()) return false;
  // A write that the peer had already decided on.
  std::array<char, 16> lent = {};
  ibv_mr* region = rig.Register(lent.data(), lent.size());
  if (region == nullptr) return false;
  ibv_send_wr late_write = rig.Request(IBV_WR_RDMA_WRITE, 1);
  late_write.wr.rdma = {reinterpret_cast<uintptr_t>(lent.data()), region->rkey};

  const bool revoked = rig.Destroy(&Verbs::DeregMr, region);
  if (fixed && !revoked) return false;
  lent.fill('n');
  if (rig.Post(late_write)) rig.Poll();
  EXPECT_EQ(lent[0], 'n') << "the buffer's next owner lost its data";
  return true;
}

// F04: an event is acknowledged although none was read.
bool AcknowledgesAnEventNotRead(Rig& rig, bool fixed) {
  if (!rig.Open({.channel = true}) || rig.verbs.ReqNotifyCq(rig.cq, 0) != 0 ||
      !rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 1)) ||
      !rig.Readable(rig.channel->fd, kPatience)) {
    return false;
  }
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  const bool read = rig.verbs.GetCqEvent(rig.channel, &cq, &cq_context) == 0;
  if (read || !fixed) rig.verbs.AckCqEvents(rig.cq, 1);
  return rig.Completes(1);
}

// F06: the handler destroys the QP that its event is about.
bool DestroysInsideAnEventHandler(Rig& rig, bool fixed) {
  if (!rig.Open({.srq = true})) return false;
  if (rig.Write(1)) return true;
  ibv_async_event event;
  if (rig.Readable(rig.context->async_fd, kPatience) &&
      rig.verbs.GetAsyncEvent(rig.context, &event) == 0) {
    if (fixed) rig.verbs.AckAsyncEvent(&event);
    rig.Destroy(&Verbs::DestroyQp, rig.qp);
    if (!fixed) rig.verbs.AckAsyncEvent(&event);
  }
  return false;
}

// F08: teardown counts on QP_LAST_WQE_REACHED.
bool WaitsForTheLastWqeEvent(Rig& rig, bool fixed) {
  if (!rig.Open({.srq = true}) || !rig.MoveToError()) return false;
  ibv_async_event event;
  if (rig.Readable(rig.context->async_fd, fixed ? kPatience : kForEver) &&
      rig.verbs.GetAsyncEvent(rig.context, &event) == 0) {
    rig.verbs.AckAsyncEvent(&event);
  }
  return true;
}

// F09: teardown counts on the flush.
bool WaitsForTheFlush(Rig& rig, bool fixed) {
  if (!rig.Open() || !rig.Post(rig.Receive(1)) || !rig.MoveToError()) {
    return false;
  }
  rig.Poll(fixed ? kPatience : kForEver);
  return true;
}

// F31: registration is meant to be all or nothing.
bool SecondRegistrationStrandsTheFirst(Rig& rig, bool fixed) {
  if (!rig.OpenDevice()) return false;
  ibv_mr* first = rig.Register(&rig.memory, sizeof rig.memory);
  if (first == nullptr) return false;
  ibv_mr* second = rig.Register(&rig.memory, sizeof rig.memory);
  if (second == nullptr) {
    if (fixed) rig.Destroy(&Verbs::DeregMr, first);
    return false;
  }
  rig.Destroy(&Verbs::DeregMr, second);
  rig.Destroy(&Verbs::DeregMr, first);
  return true;
}

}  // namespace

std::vector<Specimen> TeardownSpecimens() {
  return {SPECIMEN(FailedConnectLeavesItsQp, kLeak, kOneFault),
          SPECIMEN(RetriedDestroyReleasesTwice, kInvariant, kOneFault),
          SPECIMEN(BufferReusedAfterFailedDereg, kInvariant, kOneFault),
          SPECIMEN(AcknowledgesAnEventNotRead, kUnackedEvent, kOneFault),
          SPECIMEN(DestroysInsideAnEventHandler, kUnackedEvent, kOneFault),
          SPECIMEN(WaitsForTheLastWqeEvent, kHang, kOneFault),
          SPECIMEN(WaitsForTheFlush, kHang, kOneFault),
          SPECIMEN(SecondRegistrationStrandsTheFirst, kLeak, kOneFault)};
}

}  // namespace faultline::specimens
