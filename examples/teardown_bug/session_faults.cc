// A session with a teardown bug, and the fault matrix that finds it.
//
//   bazel test //examples/teardown_bug:session_faults    (fails, as it should)
#include <utility>

#include "faultline/faults/testing.h"
#include "faultline/transport/verbs/verbs.h"

namespace {

class Session {
 public:
  explicit Session(faultline::Verbs& verbs) : verbs_(verbs) {}

  bool Open() {
    ibv_device** devices = verbs_.GetDeviceList(nullptr);
    if (devices == nullptr) return false;
    if (devices[0] != nullptr) context_ = verbs_.OpenDevice(devices[0]);
    verbs_.FreeDeviceList(devices);
    if (context_ != nullptr) pd_ = verbs_.AllocPd(context_);
    if (pd_ != nullptr) cq_ = verbs_.CreateCq(context_, 2, nullptr, nullptr, 0);
    if (cq_ == nullptr) return false;
    ibv_qp_init_attr attr = {.send_cq = cq_,
                             .recv_cq = cq_,
                             .cap = {.max_send_wr = 1, .max_recv_wr = 1},
                             .qp_type = IBV_QPT_RC};
    qp_ = verbs_.CreateQp(pd_, &attr);
    return qp_ != nullptr;
  }

  // After a failure it can be called again, and goes on where it stopped.
  bool Close() {
    // The bug: a QP that refuses to go is forgotten all the same, and keeps the
    // CQ and the PD busy for ever. Clear qp_ only after success, as below.
    if (qp_ && verbs_.DestroyQp(std::exchange(qp_, nullptr)) != 0) return false;
    if (cq_ && verbs_.DestroyCq(cq_) != 0) return false;
    cq_ = nullptr;
    if (pd_ && verbs_.DeallocPd(pd_) != 0) return false;
    pd_ = nullptr;
    if (context_ && verbs_.CloseDevice(context_) != 0) return false;
    context_ = nullptr;
    return true;
  }

 private:
  faultline::Verbs& verbs_;
  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_qp* qp_ = nullptr;
};

FAULT_MATRIX(Session, ReleasesEverything) {
  Session& session = cell.Make<Session>(world.host("client").verbs());
  world.Run("client", [&](faultline::sim::Host&) {
    if (!session.Open()) cell.FailedCleanly("cannot open");
    session.Close();
  });
  cell.AfterFaults("client", [&](faultline::sim::Host&) { session.Close(); });
}

}  // namespace
