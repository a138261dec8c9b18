// Bugs in posting and in handling completions that one fault shows.
#include <array>
#include <optional>

#include "gtest/gtest.h"
#include "tests/specimens/specimen.h"

namespace faultline::specimens {
namespace {

// F11: only a completion gives a buffer back, and a destroyed QP makes none.
bool DestroyDiscardsWorkSilently(Rig& rig, bool fixed) {
  if (!rig.Open() || !rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 1))) return false;
  int buffers_lent = 1;
  const bool completed = rig.Poll(absl::Milliseconds(10)).has_value();
  if (completed) --buffers_lent;
  if (!rig.Destroy(&Verbs::DestroyQp, rig.qp)) return false;
  if (fixed && !completed) --buffers_lent;
  EXPECT_EQ(buffers_lent, 0);
  return completed;
}

// F14: a timeout hands back a buffer that the NIC will send again.
bool TimeoutReusesTheBuffer(Rig& rig, bool fixed) {
  if (!rig.Open() || !rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 1))) return false;
  if (rig.Completes(1, absl::Milliseconds(10))) return true;
  if (fixed && !rig.Destroy(&Verbs::DestroyQp, rig.qp)) return false;
  rig.memory.source.fill('n');
  rig.Sleep(kPatience);
  return false;
}

// F20: an error completion's opcode is undefined.
bool ReadsTheOpcodeOfAnError(Rig& rig, bool fixed) {
  if (!rig.Open() || !rig.Post(rig.Request(IBV_WR_RDMA_READ, 1))) return false;
  const std::optional<ibv_wc> completion = rig.Poll();
  if (!completion.has_value() || completion->wr_id != 1) return false;
  if (completion->status == IBV_WC_SUCCESS) return true;
  const bool was_a_read = fixed || completion->opcode == IBV_WC_RDMA_READ;
  EXPECT_TRUE(was_a_read) << "the failure went to the wrong queue's owner";
  return false;
}

// F21: a QP that only receives never hears that its peer has gone.
bool IdleReceiverWaitsForEver(Rig& rig, bool fixed) {
  if (!rig.Open() || !rig.Post(rig.Receive(1))) return false;
  ibv_send_wr message = rig.Request(IBV_WR_SEND, 2);
  message.send_flags = 0;
  bool received = false;
  rig.Together(
      [&] { rig.Post(message); },
      [&] { received = rig.Completes(1, fixed ? kPatience : kForEver); });
  return received;
}

// F24: the CQ has room for the signalled requests, but a flush completes all.
bool FlushOverrunsTheCq(Rig& rig, bool fixed) {
  std::array<ibv_send_wr, 4> chain;
  if (!rig.Open({.cq_entries = fixed ? int{chain.size()} : 1})) return false;
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i] = rig.Request(IBV_WR_RDMA_WRITE, i);
    if (i + 1 == chain.size()) break;
    chain[i].send_flags = 0;
    chain[i].next = &chain[i + 1];
  }
  return rig.Post(chain[0]) && rig.Completes(chain.size() - 1);
}

// F30: a refused chain is taken to have posted nothing, so its first buffer is
// reused while the NIC still has to read it.
bool HalfPostedChainIsTakenBack(Rig& rig, bool fixed) {
  if (!rig.Open()) return false;
  ibv_send_wr second = rig.Request(IBV_WR_RDMA_WRITE, 2);
  ibv_send_wr first = rig.Request(IBV_WR_RDMA_WRITE, 1);
  first.next = &second;
  ibv_send_wr* refused = nullptr;
  if (rig.verbs.PostSend(rig.qp, &first, &refused) == 0) {
    return rig.Completes(1) && rig.Completes(2);
  }
  if (!fixed || refused == &first) rig.memory.source.fill('n');
  rig.Poll();
  return false;
}

// wr_id is believed, and indexes a table.
bool TrustsTheRequestId(Rig& rig, bool fixed) {
  std::array<bool, 2> pending = {false, true};
  if (!rig.Open() || !rig.Post(rig.Request(IBV_WR_RDMA_WRITE, 1))) return false;
  const std::optional<ibv_wc> completion = rig.Poll();
  if (!completion.has_value()) return false;
  if (fixed && completion->wr_id >= pending.size()) return false;
  pending.at(completion->wr_id) = false;
  return !pending[1] && completion->status == IBV_WC_SUCCESS;
}

}  // namespace

std::vector<Specimen> CompletionSpecimens() {
  return {SPECIMEN(DestroyDiscardsWorkSilently, kInvariant, kOneFault),
          SPECIMEN(TimeoutReusesTheBuffer, kBufferInFlight, kOneFault),
          SPECIMEN(ReadsTheOpcodeOfAnError, kInvariant, kOneFault),
          SPECIMEN(IdleReceiverWaitsForEver, kHang, kOneFault),
          SPECIMEN(FlushOverrunsTheCq, kCqOverrun, kOneFault),
          SPECIMEN(HalfPostedChainIsTakenBack, kBufferInFlight, kOneFault),
          SPECIMEN(TrustsTheRequestId, kCrash, kOneFault)};
}

}  // namespace faultline::specimens
