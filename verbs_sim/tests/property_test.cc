// Random traffic gives the same completions and bytes however it travels.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "verbs_sim/tests/test_rig.h"
#include "verbs_sim/world/choices.h"

namespace faultline::sim {
namespace {

constexpr int kRequests = 24;
// Each buffer has a part that never changes, a few words for atomics, and a
// slot for each thing that lands. So no result depends on a race.
constexpr size_t kConstantBytes = 8 << 10;
constexpr size_t kWordsAt = kConstantBytes;
constexpr size_t kSlotsAt = kWordsAt + 64;
constexpr uint32_t kSlotBytes =
    (End::kBytes - kSlotsAt) / (2 * kRequests) & ~7U;

enum class Travel { kWhole, kPackets, kHostile };

struct TrafficResult {
  std::string completions;  // By queue.
  std::vector<char> bytes;
  FabricCounters counters;
};

uint64_t AddressIn(const End& end, size_t offset) {
  return reinterpret_cast<uintptr_t>(end.buffer.data()) + offset;
}

// Cuts a range into up to three entries, some perhaps empty.
std::vector<ibv_sge> Pieces(Generator& random, const End& end, size_t offset,
                            uint32_t length) {
  std::vector<ibv_sge> pieces;
  for (uint32_t more = random.Below(3); more > 0; --more) {
    const uint32_t bytes = random.Below(length + 1);
    length -= bytes;
    pieces.push_back({AddressIn(end, offset + length), bytes, end.mr->lkey});
  }
  pieces.push_back({AddressIn(end, offset), length, end.mr->lkey});
  return pieces;
}

// Posts request `index` of `from`, and adds the receive that it needs.
void PostRandomRequest(Generator& random, int index, End& from, End& to,
                       std::vector<std::vector<ibv_sge>>& receives) {
  const auto opcode = static_cast<ibv_wr_opcode>(random.Below(7));
  const bool atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
  const uint32_t longest = random.Below(3) == 0 ? 64 : kSlotBytes;
  const uint32_t length = atomic ? 8 : random.Below(longest + 1);
  const size_t constant = random.Below(kConstantBytes - kSlotBytes);
  const size_t own_slot = kSlotsAt + size_t{kSlotBytes} * index;
  const size_t peer_slot = own_slot + size_t{kSlotBytes} * kRequests;
  const bool fetches = opcode >= IBV_WR_RDMA_READ;
  std::vector<ibv_sge> pieces =
      Pieces(random, from, fetches ? own_slot : constant, length);

  ibv_send_wr& wr = from.Prepare(opcode, length, to);
  wr.sg_list = pieces.data();
  wr.num_sge = static_cast<int>(pieces.size());
  wr.imm_data = static_cast<uint32_t>(random.Next());
  if (random.Below(3) == 0) wr.send_flags = 0;
  if (random.Below(8) == 0) wr.send_flags |= IBV_SEND_FENCE;
  if (length <= 64 && random.Below(2) == 0 && !atomic &&
      wr.opcode != IBV_WR_RDMA_READ) {
    wr.send_flags |= IBV_SEND_INLINE;
  }
  if (atomic) {
    wr.wr.atomic.remote_addr = AddressIn(to, kWordsAt + 8 * random.Below(2));
    wr.wr.atomic.compare_add = random.Below(3);
    wr.wr.atomic.swap = random.Below(3);
  } else {
    wr.wr.rdma.remote_addr = AddressIn(to, fetches ? constant : peer_slot);
  }
  if (!fetches && opcode != IBV_WR_RDMA_WRITE) {
    receives.push_back(Pieces(random, to, peer_slot, kSlotBytes));
  }
  ASSERT_EQ(from.Post(), 0) << from.Refusal();
}

void PostReceives(End& end, std::vector<std::vector<ibv_sge>>& receives) {
  for (std::vector<ibv_sge>& pieces : receives) {
    ibv_recv_wr wr = {.wr_id = ++end.receives,
                      .sg_list = pieces.data(),
                      .num_sge = static_cast<int>(pieces.size())};
    ibv_recv_wr* bad = nullptr;
    ASSERT_EQ(end.verbs->PostRecv(end.qp, &wr, &bad), 0) << end.Refusal();
  }
  receives.clear();
}

void AppendResult(const End& end, TrafficResult& result) {
  std::string queues[2];
  for (const ibv_wc& wc : end.Poll()) {
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS) << end.Refusal();
    absl::StrAppend(&queues[wc.wr_id > 100 ? 1 : 0], wc.wr_id, " ", wc.status,
                    " ", wc.opcode, " ", wc.byte_len, " ", wc.wc_flags, " ",
                    wc.imm_data, "\n");
  }
  absl::StrAppend(&result.completions, queues[0], queues[1]);
  result.bytes.insert(result.bytes.end(), end.buffer.begin(), end.buffer.end());
}

// Any packet may be duplicated. Losses and delays are each able to cost a
// retry, so only a few fall within any one timeout.
PacketFate HostileFate(Generator& random, World& world, absl::Duration& since,
                       int& harmed) {
  if (world.now() - since > absl::Milliseconds(100)) {
    since = world.now();
    harmed = 0;
  }
  PacketFate fate = {.duplicate = random.Below(10) == 0};
  if (harmed < 3 && random.Below(12) == 0) {
    ++harmed;
    fate.drop = random.Below(2) == 0;
    fate.delay = absl::Microseconds(int64_t{1} << random.Below(18));
  }
  return fate;
}

TrafficResult RunTraffic(uint64_t seed, Travel travel, uint64_t order) {
  Rig rig(travel == Travel::kPackets ? "whole_messages=off" : "",
          {.seed = order});
  Generator random(seed);
  Generator weather(seed + order);
  absl::Duration since;
  int harmed = 0;
  if (travel == Travel::kHostile) {
    rig.faults.on_packet = [&](const PacketSite&) {
      return HostileFate(weather, rig.world, since, harmed);
    };
  }
  const auto mtu = static_cast<ibv_mtu>(1 + random.Below(2));
  const auto depth = static_cast<uint8_t>(1 + random.Below(4));
  for (End* end : {&rig.a, &rig.b}) {
    for (size_t i = 0; i < kConstantBytes; i += 8) {
      const uint64_t word = random.Next();
      std::memcpy(&end->buffer[i], &word, sizeof word);
    }
    std::fill_n(&end->buffer[kWordsAt], 16, 0);
    end->init.cap.max_send_wr = end->init.cap.max_recv_wr = kRequests;
    end->attr.path_mtu = mtu;
    end->attr.max_rd_atomic = end->attr.max_dest_rd_atomic = depth;
    end->attr.sq_psn = end->attr.rq_psn = 0xffffe0;  // They soon wrap.
  }
  rig.Connect();

  // Receives are sometimes late, which gives RNR NAKs.
  std::vector<std::vector<ibv_sge>> for_a;
  std::vector<std::vector<ibv_sge>> for_b;
  for (int i = 0; i < kRequests; ++i) {
    PostRandomRequest(random, i, rig.a, rig.b, for_b);
    PostRandomRequest(random, i, rig.b, rig.a, for_a);
    if (random.Below(6) == 0) rig.world.RunFor(absl::Milliseconds(1));
    PostReceives(rig.a, for_a);
    PostReceives(rig.b, for_b);
    if (random.Below(4) == 0) rig.world.RunFor(absl::Milliseconds(60));
  }
  rig.world.RunFor(absl::Seconds(20));

  TrafficResult result = {.counters = rig.fabric().counters()};
  AppendResult(rig.a, result);
  AppendResult(rig.b, result);
  EXPECT_EQ(rig.Findings(), "");
  return result;
}

TEST(NicProperty, EveryWayOfTravellingGivesTheSameCompletionsAndBytes) {
  FabricCounters seen;
  for (uint64_t seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const TrafficResult reference = RunTraffic(seed, Travel::kPackets, 0);
    EXPECT_EQ(reference.counters.whole_messages, 0U);
    for (const Travel travel : {Travel::kWhole, Travel::kHostile}) {
      for (const uint64_t order : {uint64_t{0}, seed}) {
        const TrafficResult result = RunTraffic(seed, travel, order);
        EXPECT_EQ(result.completions, reference.completions);
        EXPECT_TRUE(result.bytes == reference.bytes);
        seen.whole_messages += result.counters.whole_messages;
        seen.packets_lost += result.counters.packets_lost;
        seen.retransmissions += result.counters.retransmissions;
        seen.rnr_naks += result.counters.rnr_naks;
      }
    }
  }
  EXPECT_GT(seen.whole_messages, 5000U);
  EXPECT_GT(seen.packets_lost, 500U);
  EXPECT_GT(seen.retransmissions, 5000U);
  EXPECT_GT(seen.rnr_naks, 500U);
}

}  // namespace
}  // namespace faultline::sim
