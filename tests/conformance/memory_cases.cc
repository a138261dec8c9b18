// Regions and windows.
#include <cstdint>

#include "tests/conformance/cases.h"

namespace faultline::conformance {
namespace {

void NoteWrite(Rig& rig, uint64_t address, uint32_t rkey) {
  ibv_send_wr wr = rig.Request(IBV_WR_RDMA_WRITE, 4);
  wr.wr.rdma = {address, rkey};
  rig.Post(wr);
  rig.NoteCompletion(rig.a);
}

ibv_mw_bind_info SixteenBytesAt64(const Side& side) {
  return {side.mr, side.address(64), 16, IBV_ACCESS_REMOTE_WRITE};
}

// Returns the key of a type 2 window on b.
uint32_t BindByPosting(Rig& rig) {
  ibv_mw* const window =
      rig.Keep(rig.verbs.AllocMw(rig.pd, IBV_MW_TYPE_2), &Verbs::DeallocMw);
  ibv_send_wr wr = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
  wr.bind_mw = {window, ibv_inc_rkey(window->rkey), SixteenBytesAt64(rig.b)};
  rig.Post(rig.b, wr);
  rig.NoteCompletion(rig.b);
  return wr.bind_mw.rkey;
}

CONFORMANCE_CASE(RemoteWriteNeedsLocalWrite, "EINVAL") {
  rig.NoteResult(Verb::kRegMr, rig.verbs.RegMr(rig.pd, rig.b.bytes, 64,
                                               IBV_ACCESS_REMOTE_WRITE));
}

CONFORMANCE_CASE(ARegionAtAnIova, "RDMA_WRITE .abcd. REM_ACCESS_ERR") {
  constexpr uint64_t kIova = 0x70000;
  const ibv_mr* const mr = rig.Keep(
      rig.verbs.RegMrIova2(rig.pd, rig.b.bytes, 64, kIova, kFullAccess),
      &Verbs::DeregMr);
  rig.Connect();
  NoteWrite(rig, kIova + 10, mr->rkey);
  rig.Note(rig.b.Text(9, 6));
  NoteWrite(rig, rig.b.address(), mr->rkey);
}

CONFORMANCE_CASE(ARegionAtIovaZero, "RDMA_WRITE .abcd.") {
  const ibv_mr* const mr =
      rig.Keep(rig.verbs.RegMrIova2(rig.pd, rig.b.bytes, 64, 0, kFullAccess),
               &Verbs::DeregMr);
  rig.Connect();
  NoteWrite(rig, 10, mr->rkey);
  rig.Note(rig.b.Text(9, 6));
}

CONFORMANCE_CASE(ADeregisteredKeyIsDead, "ok REM_ACCESS_ERR") {
  rig.Connect();
  ibv_mr* const mr = rig.verbs.RegMr(rig.pd, rig.b.bytes, 64, kFullAccess);
  Rig::Must(mr != nullptr, "reg_mr");
  const uint32_t rkey = mr->rkey;
  rig.NoteResult(Verb::kDeregMr, rig.verbs.DeregMr(mr));
  NoteWrite(rig, rig.b.address(), rkey);
}

CONFORMANCE_CASE(ReregisteringTakesAccessAway, "ok REM_ACCESS_ERR") {
  rig.Connect();
  rig.NoteResult(
      Verb::kReregMr,
      rig.verbs.ReregMr(rig.b.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr,
                        0, IBV_ACCESS_LOCAL_WRITE));
  NoteWrite(rig, rig.b.address(), rig.b.mr->rkey);
}

CONFORMANCE_CASE(AWindowOfType1,
                 "ok BIND_MW RDMA_WRITE .abcd. REM_ACCESS_ERR") {
  rig.Connect();
  ibv_mw* const window =
      rig.Keep(rig.verbs.AllocMw(rig.pd, IBV_MW_TYPE_1), &Verbs::DeallocMw);
  ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                      .bind_info = SixteenBytesAt64(rig.b)};
  rig.NoteResult(Verb::kBindMw, rig.verbs.BindMw(rig.b.qp, window, &bind));
  rig.NoteCompletion(rig.b);
  NoteWrite(rig, rig.b.address(64), window->rkey);
  rig.Note(rig.b.Text(63, 6));
  NoteWrite(rig, rig.b.address(78), window->rkey);
}

CONFORMANCE_CASE(AWindowInvalidatedByItsOwner,
                 "BIND_MW RDMA_WRITE LOCAL_INV REM_ACCESS_ERR") {
  rig.Connect();
  const uint32_t rkey = BindByPosting(rig);
  NoteWrite(rig, rig.b.address(64), rkey);
  ibv_send_wr wr = {.opcode = IBV_WR_LOCAL_INV,
                    .send_flags = IBV_SEND_SIGNALED};
  wr.invalidate_rkey = rkey;
  rig.Post(rig.b, wr);
  rig.NoteCompletion(rig.b);
  NoteWrite(rig, rig.b.address(64), rkey);
}

CONFORMANCE_CASE(AWindowInvalidatedByASend,
                 "BIND_MW SEND RECV named=1 REM_ACCESS_ERR") {
  rig.Connect();
  const uint32_t rkey = BindByPosting(rig);
  rig.Receive(rig.b, 0, 8);
  ibv_send_wr wr = rig.Request(IBV_WR_SEND_WITH_INV, 8);
  wr.invalidate_rkey = rkey;
  rig.Post(wr);
  rig.NoteCompletion(rig.a);
  const ibv_wc wc = rig.NoteCompletion(rig.b);
  rig.Note("named",
           (wc.wc_flags & IBV_WC_WITH_INV) != 0 && wc.invalidated_rkey == rkey);
  NoteWrite(rig, rig.b.address(64), rkey);
}

}  // namespace
}  // namespace faultline::conformance
