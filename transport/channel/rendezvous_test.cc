#include "transport/channel/rendezvous.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

constexpr size_t kPart = 1000;

RigOptions InParts() { return {.max_message_bytes = kPart + kPadBytes}; }
RigOptions ByKey() {
  return {.data = {.lanes = {{}}}, .max_message_bytes = kPart};
}

std::string Payload(size_t size) {
  std::string payload(size, 0);
  for (size_t i = 0; i < size; ++i) payload[i] = static_cast<char>(1 + i % 251);
  return payload;
}
std::string Padded(const std::string& part) {
  return part + std::string(kPadBytes, '\xff');
}

TEST(SendingInParts, SendsOnePaddedPartForEachCtsAndIsDoneAtTheLastAck) {
  Rig rig(InParts());
  const std::string payload = Payload(kPart + 10);
  const Tracked& send = rig.SendLarge(payload);
  const std::vector<PostedSend>& parts = rig.qp(kPayloads).sends;
  EXPECT_TRUE(parts.empty());
  rig.PeerSends(WireKind::kCts, send.id, {.length = kPart});
  ASSERT_EQ(parts.size(), 1u);
  EXPECT_EQ(parts[0].bytes, Padded(payload.substr(0, kPart)));
  rig.PeerSends(WireKind::kCts, send.id, {.last = 1, .length = 10});
  ASSERT_EQ(parts.size(), 2u);
  EXPECT_EQ(parts[1].bytes, Padded(payload.substr(kPart)));
  EXPECT_FALSE(send.result.has_value());
  rig.AckAll(kPayloads);
  EXPECT_TRUE(send.done());
}

TEST(SendingInParts, SendsAnOldPeerNoPad) {
  Rig rig({.old_peer = true});
  rig.PeerSends(WireKind::kCts, rig.SendLarge("payload").id,
                {.last = 1, .length = 7});
  EXPECT_EQ(rig.qp(kPayloads).sends.at(0).bytes, "payload");
}

TEST(SendingInParts, IsDoneAtOnceIfTheReceiverWantsNothing) {
  Rig rig;
  const Tracked& send = rig.SendLarge("payload");
  rig.PeerSends(WireKind::kCts, send.id, {.last = 1});
  EXPECT_TRUE(send.done());
  EXPECT_TRUE(rig.qp(kPayloads).sends.empty());
}

TEST(SendingInParts, RejectsACtsThatDoesNotFit) {
  const std::vector<Control> cases[] = {
      {{.length = kPart - 1}},
      {{.last = 1, .length = kPart + 1}},
      {{.length = kPart}, {.length = kPart}},
      {{.length = kPart}, {.last = 1, .length = 11}},
      {{.length = kPart}, {.last = 1}},
  };
  for (const std::vector<Control>& controls : cases) {
    Rig rig(InParts());
    const Tracked& send = rig.SendLarge(Payload(kPart + 10));
    for (const Control& cts : controls) {
      rig.PeerSends(WireKind::kCts, send.id, cts);
    }
    EXPECT_TRUE(absl::StrContains(rig.failure.message(), "does not fit"))
        << rig.failure;
    EXPECT_EQ(rig.qp(kPayloads).sends.size(), controls.size() - 1);
  }
}

TEST(SendingInParts, RejectsACtsForAnythingButASendThatAwaitsOne) {
  for (size_t which = 0; which < 4; ++which) {
    Rig rig;
    const uint64_t cleared = rig.SendLarge("payload").id;
    rig.PeerSends(WireKind::kCts, cleared, {.last = 1, .length = 7});
    const uint64_t ids[] = {cleared, rig.Send("eager").id, 0, UINT64_MAX};
    rig.PeerSends(WireKind::kCts, ids[which], {.last = 1});
    EXPECT_TRUE(absl::StrContains(rig.failure.message(), "for no RTS"))
        << which;
  }
}

TEST(SendingInParts, FailsForCertainIfItsCtsComesAfterTheFailure) {
  Rig rig;
  const Tracked& send = rig.SendLarge("payload");
  rig.channel().Fail(absl::AbortedError("a fault"), FaultSide::kLocal);
  rig.PeerSends(WireKind::kCts, send.id, {.last = 1, .length = 7});
  rig.Conclude();
  EXPECT_TRUE(rig.qp(kPayloads).sends.empty());
  EXPECT_TRUE(send.ended_as(Outcome::kFailed));
}

TEST(SendingInParts, ACtsForASendThatHasHadItsResultCostsNoMessage) {
  Rig rig;
  const Tracked& send = rig.SendLarge("payload");
  rig.Stop();
  rig.channel().FailRequests(absl::AbortedError("a fault"));
  rig.PeerSends(WireKind::kCts, send.id, {.last = 1, .length = 7});
  rig.PeerSends("after");
  EXPECT_TRUE(send.ended_as(Outcome::kFailed));
  EXPECT_EQ(rig.delivered, Rig::Strings{"after"});
}

TEST(SendingInParts, KeepsItsBufferWhileAPartMayBeAtTheNic) {
  Rig rig(InParts());
  const Tracked& send = rig.SendLarge(Payload(kPart + 10));
  rig.PeerSends(WireKind::kCts, send.id, {.length = kPart});
  rig.Conclude();
  EXPECT_FALSE(send.result.has_value());
  rig.core().operations.Expire(absl::InfiniteFuture(), [](Operation&) {});
  rig.Progress();
  ASSERT_TRUE(send.result.has_value());
  EXPECT_FALSE(send.result->released);
}

TEST(ReceivingInParts, ClearsOnlyThePartsThatHaveAReceivePosted) {
  RigOptions options = InParts();
  options.data.lanes.back().receive_depth = 2;
  Rig rig(options);
  const std::string payload = Payload(2 * kPart + 10);
  const Tracked& receive = rig.ReceiveLarge(42, payload.size());
  const std::vector<PostedSend>& cts = rig.qp(kControl).sends;
  ASSERT_EQ(cts.size(), 2u);
  EXPECT_EQ(HeaderOf(cts[1]).tag, 42u);
  EXPECT_EQ(ControlOf(cts[1]).length, kPart);
  EXPECT_EQ(ControlOf(cts[1]).last, 0);

  rig.Complete({rig.LandPart(Padded(payload.substr(0, kPart)))});
  ASSERT_EQ(cts.size(), 3u);
  EXPECT_EQ(ControlOf(cts[2]).length, 10u);
  EXPECT_EQ(ControlOf(cts[2]).last, 1);
  // A sender with no gather entry to spare sends no pad.
  rig.Complete({rig.LandPart(payload.substr(kPart, kPart))});
  EXPECT_FALSE(receive.result.has_value());
  rig.Complete({rig.LandPart(Padded(payload.substr(2 * kPart)))});
  EXPECT_TRUE(receive.done());
  EXPECT_EQ(receive.buffer, payload);
}

TEST(ReceivingInParts, IsDoneAfterALieOnlyOnceThePadHasShownThePartToBeWhole) {
  void (*const lies[])(ibv_wc&) = {
      [](ibv_wc& wc) { ++wc.imm_data; }, [](ibv_wc& wc) { --wc.byte_len; },
      [](ibv_wc& wc) { wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM; },
      [](ibv_wc& wc) { wc.status = IBV_WC_WR_FLUSH_ERR; }};
  for (const auto tell : lies) {
    Rig rig;
    const Tracked& receive = rig.ReceiveLarge(42, 7);
    ibv_wc completion = rig.LandPart(Padded("payload"));
    tell(completion);
    rig.Complete({completion});
    EXPECT_FALSE(rig.failure.ok());
    EXPECT_FALSE(receive.result.has_value());
    rig.Fence();
    EXPECT_TRUE(receive.done());
    EXPECT_EQ(receive.buffer, "payload");
  }
}

TEST(ReceivingInParts, DoesNotSalvageAPartByThePadOfAnEarlierOne) {
  RigOptions options;
  options.data.lanes.back().receive_depth = 1;
  Rig rig(options);
  const Tracked& first = rig.ReceiveLarge(1, 7);
  const Tracked& second = rig.ReceiveLarge(2, 7);
  const Tracked& unposted = rig.ReceiveLarge(3, 7);
  rig.Complete({rig.LandPart(Padded("payload"))});
  rig.LandPart(Padded("payload").substr(0, 7 + kPadBytes - 1));
  rig.Quiesce();
  EXPECT_TRUE(first.done());
  EXPECT_TRUE(second.ended_as(Outcome::kFailed));
  EXPECT_TRUE(unposted.ended_as(Outcome::kFailed));
}

// The CPU would store it at the entry's address, which may be a key's.
TEST(ReceivingInParts, TakesAPartThatFitsACqeThroughItsOwnBuffer) {
  Rig rig({.old_peer = true});
  const Tracked& receive = rig.ReceiveLarge(1, 7);
  const ibv_wc completion = rig.LandPart("payload");
  EXPECT_NE(receive.buffer, "payload");
  rig.Complete({completion});
  EXPECT_TRUE(receive.done());
  EXPECT_EQ(receive.buffer, "payload");
}

TEST(ReceivingInParts, SalvagesNothingFromAPeerThatSendsNoPads) {
  Rig rig({.old_peer = true});
  const Tracked& receive = rig.ReceiveLarge(1, 7);
  rig.LandPart("payload");
  rig.Quiesce();
  EXPECT_TRUE(receive.ended_as(Outcome::kFailed));
}

TEST(ReceivingInParts, KeepsItsBufferWhileAQpThatWillNotStopCanWriteIt) {
  Rig rig;
  const Tracked& receive = rig.ReceiveLarge(1, 7);
  rig.Conclude();
  rig.Complete({rig.LandPart(Padded("payload"))});
  EXPECT_FALSE(receive.result.has_value());
  rig.Quiesce();
  EXPECT_TRUE(receive.ended_as(Outcome::kFailed));
}

TEST(SendingByKey, WritesThenSendsAFinAndIsDoneWhenThatHasArrived) {
  Rig rig(ByKey());
  const std::string payload = Payload(kPart + 10);
  const Tracked& send = rig.SendLarge(payload);
  rig.PeerSends(
      WireKind::kCts, send.id,
      {.last = 1, .rkey = 9, .address = 5000, .length = payload.size()});
  const std::vector<PostedSend>& posted = rig.qp(kPayloads).sends;
  ASSERT_EQ(posted.size(), 3u);
  EXPECT_EQ(posted[1].bytes + posted[2].bytes, payload);
  EXPECT_EQ(posted[2].wr.rdma.remote_addr, 5000 + kPart);
  EXPECT_EQ(posted[2].wr.rdma.rkey, 9u);
  rig.AckAll(kPayloads);
  ASSERT_EQ(posted.size(), 4u);
  EXPECT_EQ(HeaderOf(posted[3]).kind, WireKind::kFin);
  EXPECT_FALSE(send.result.has_value());
  rig.AckAll(kControl);
  EXPECT_TRUE(send.done());
}

TEST(ReceivingByKey, FinishesTheOldestReceiveAtAFinWithItsKeyDead) {
  Rig rig(ByKey());
  const Tracked& first = rig.ReceiveLarge(1, 7);
  const Tracked& second = rig.ReceiveLarge(2, 7);
  const std::vector<PostedSend>& cts = rig.qp(kControl).sends;
  ASSERT_EQ(cts.size(), 2u);
  EXPECT_NE(ControlOf(cts[0]).address, ControlOf(cts[1]).address);
  rig.PeerSends(WireKind::kFin);
  ASSERT_TRUE(first.done());
  EXPECT_TRUE(first.result->released);
  EXPECT_FALSE(second.result.has_value());
}

TEST(ReceivingByKey, RejectsAFinForNoKey) {
  for (const bool in_parts : {false, true}) {
    Rig rig(in_parts ? InParts() : ByKey());
    if (in_parts) rig.ReceiveLarge(1, 7);
    rig.PeerSends(WireKind::kFin);
    EXPECT_TRUE(absl::StrContains(rig.failure.message(), "FIN")) << in_parts;
  }
}

}  // namespace
}  // namespace faultline::internal
