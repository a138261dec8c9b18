// Bugs in the code that handles a fault, which only a second fault shows.
#include "gtest/gtest.h"
#include "tests/specimens/specimen.h"

namespace faultline::specimens {
namespace {

// F01, F02: the rollback of a failed connect assumes that it cannot fail.
bool RollbackIgnoresARefusedDestroy(Rig& rig, bool fixed) {
  if (!rig.OpenQueues() || (rig.qp = rig.NewQp()) == nullptr) return false;
  if (rig.Connect(rig.qp)) return true;
  const bool destroyed = rig.verbs.DestroyQp(rig.qp) == 0;
  if (destroyed || !fixed) rig.qp = nullptr;
  return false;
}

// F02: a rollback that stops half way leaves the rest to Close, and also what
// it has already destroyed.
bool InterruptedRollbackDestroysTwice(Rig& rig, bool fixed) {
  if (!rig.OpenQueues()) return false;
  if ((rig.qp = rig.NewQp()) != nullptr) return true;
  if (rig.verbs.DeregMr(rig.mr) != 0) return false;
  if (fixed) rig.mr = nullptr;
  if (rig.verbs.DestroyCq(rig.cq) != 0) return false;
  rig.mr = nullptr;
  rig.cq = nullptr;
  return false;
}

// F28: if the replacement cannot be made, the old handle stays in place.
bool FailedRebuildKeepsTheOldHandle(Rig& rig, bool fixed) {
  if (!rig.Open()) return false;
  if (rig.Write(1)) return true;
  ibv_qp* old = rig.qp;
  if (!rig.Destroy(&Verbs::DestroyQp, old)) return false;
  if (fixed) rig.qp = nullptr;
  ibv_qp* fresh = rig.NewQp();
  if (fresh == nullptr) return false;
  rig.qp = fresh;
  return rig.Connect(fresh) && rig.Write(2);
}

// F25: the second attempt's result is never looked at.
bool RetriedConnectIsAssumedToWork(Rig& rig, bool fixed) {
  if (!rig.OpenQueues()) return false;
  rig.qp = rig.NewQp();
  if (rig.qp != nullptr) return rig.Connect(rig.qp);
  // Perhaps the budget was only short for a moment.
  rig.Sleep(absl::Milliseconds(1));
  if ((rig.qp = rig.NewQp()) == nullptr) return false;
  const bool connected = rig.Connect(rig.qp);
  const bool reported = fixed ? connected : true;
  EXPECT_EQ(reported, connected) << "the caller was given a dead connection";
  return reported;
}

// F31: when pinning everything fails, the fallback leaks the part that worked.
bool FallbackStrandsItsFirstHalf(Rig& rig, bool fixed) {
  if (!rig.OpenDevice()) return false;
  rig.mr = rig.Register(&rig.memory, sizeof rig.memory);
  if (rig.mr != nullptr) return true;
  ibv_mr* source = rig.Register(&rig.memory.source, sizeof rig.memory.source);
  if (source == nullptr) return false;
  rig.mr = rig.Register(&rig.memory.target, sizeof rig.memory.target);
  if (rig.mr == nullptr && !fixed) return false;
  rig.Destroy(&Verbs::DeregMr, source);
  return rig.mr != nullptr;
}

}  // namespace

std::vector<Specimen> RollbackSpecimens() {
  return {
      SPECIMEN(RollbackIgnoresARefusedDestroy, kLeak, kTwoFaults),
      SPECIMEN(InterruptedRollbackDestroysTwice, kUseAfterDestroy, kTwoFaults),
      SPECIMEN(FailedRebuildKeepsTheOldHandle, kUseAfterDestroy, kTwoFaults),
      SPECIMEN(RetriedConnectIsAssumedToWork, kInvariant, kTwoFaults),
      SPECIMEN(FallbackStrandsItsFirstHalf, kLeak, kTwoFaults)};
}

}  // namespace faultline::specimens
