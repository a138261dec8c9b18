// Promise 4: OK from Revoke or Deregister is true.
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/promises/cluster.h"
#include "transport/verbs/verbs.h"

namespace faultline::promises {
namespace {

// Tries the key on a connection of its own, since a dead key costs that.
bool Writes(Cluster& cluster, const RemoteKey& key, const Exposed& memory) {
  Ends ends = cluster.Connect("peer", "owner");
  const std::string before = memory.bytes;
  const std::string changed(1, static_cast<char>(~before[0]));
  const bool done = cluster.Put(ends.dialed, key, changed).status.ok();
  ends.dialed.Close(absl::ZeroDuration());
  ends.accepted.Close(absl::ZeroDuration());
  EXPECT_EQ(done, memory.bytes != before);
  return memory.bytes != before;
}

// A region whose key works, and two calls that each promise to end it.
class Overlap {
 public:
  explicit Overlap(Cluster& cluster) : cluster_(cluster) {
    cluster.Open("owner");
    memory = &cluster.Expose("owner", 256);
    key_ = memory->Key();
    EXPECT_TRUE(Writes(cluster, key_, *memory));
  }

  void ExpectNoOkWhileTheKeyWorks() {
    cluster_.RunFor(absl::Milliseconds(200));
    EXPECT_FALSE(first.ok());
    EXPECT_FALSE(second.ok());
    EXPECT_TRUE(Writes(cluster_, key_, *memory))
        << "nothing held the revoke up";
  }

  void ExpectBothOkAndTheKeyDead() {
    EXPECT_TRUE(cluster_.Until([this] { return first.ok() && second.ok(); }));
    EXPECT_FALSE(Writes(cluster_, key_, *memory));
  }

  Exposed* memory;
  Answer first;
  Answer second;

 private:
  Cluster& cluster_;
  RemoteKey key_;
};

TEST(Revocation, DeregisterWaitsForARevokeThatAReceiveHoldsUp) {
  Cluster cluster;
  Overlap& calls = cluster.Make<Overlap>(cluster);
  Region& region = calls.memory->region;
  Context& owner = cluster.context("owner");
  const ReceiveId receive =
      owner.Receive(9, region.Slice(128, 16), cluster.Make<Result>().callback())
          .value();
  region.Revoke(calls.first.callback());
  region.Deregister(calls.second.callback());
  calls.ExpectNoOkWhileTheKeyWorks();
  ASSERT_TRUE(owner.Cancel(receive));
  calls.ExpectBothOkAndTheKeyDead();
}

TEST(Revocation, ASecondRevokeWaitsForAFirstThatIsSlow) {
  Cluster cluster(R"(
      revoke: point name=revoke -> pass
      dereg_mr host=owner after=revoke nth=1 -> delay 1s)");
  Overlap& calls = cluster.Make<Overlap>(cluster);
  cluster.RunFor(absl::Milliseconds(100));
  cluster.Mark("revoke");
  calls.memory->region.Revoke(calls.first.callback());
  calls.memory->region.Revoke(calls.second.callback());
  calls.ExpectNoOkWhileTheKeyWorks();
  calls.ExpectBothOkAndTheKeyDead();
}

TEST(Revocation, DeregisterWaitsForARevokeThatTheDeviceRefuses) {
  Cluster cluster(R"(
      revoke: point name=revoke -> pass
      dereg_mr host=owner after=revoke -> EBUSY)");
  Overlap& calls = cluster.Make<Overlap>(cluster);
  cluster.Mark("revoke");
  calls.memory->region.Revoke(calls.first.callback());
  calls.memory->region.Deregister(calls.second.callback());
  calls.ExpectNoOkWhileTheKeyWorks();
  cluster.StopFaults();
  calls.ExpectBothOkAndTheKeyDead();
}

// Counts how often the NIC has given each rkey to memory that peers may write.
class RkeyCounter : public ForwardingVerbs {
 public:
  RkeyCounter(Verbs& below, std::map<uint32_t, int>& uses)
      : ForwardingVerbs(below), uses_(uses) {}

  ibv_mr* RegMr(ibv_pd* pd, void* address, size_t size, int access) override {
    return Count(below().RegMr(pd, address, size, access), access);
  }
  ibv_mr* RegMrIova2(ibv_pd* pd, void* address, size_t size, uint64_t iova,
                     unsigned access) override {
    return Count(below().RegMrIova2(pd, address, size, iova, access), access);
  }

 private:
  ibv_mr* Count(ibv_mr* mr, unsigned access) {
    if (mr != nullptr && (access & IBV_ACCESS_REMOTE_WRITE) != 0) {
      ++uses_[mr->rkey];
    }
    return mr;
  }

  std::map<uint32_t, int>& uses_;
};

TEST(Revocation, AKeyStaysDeadWhenTheNicGivesItsRkeyOutAgain) {
  Cluster cluster;
  auto& uses = cluster.Make<std::map<uint32_t, int>>();
  cluster.world().AddLayer([&](sim::Host&, Verbs& below) {
    return std::make_unique<RkeyCounter>(below, uses);
  });
  cluster.Open("owner");
  Exposed& memory = cluster.Expose("owner", 8);
  const RemoteKey first = memory.Key();
  ASSERT_EQ(uses.size(), 1);
  const int& uses_of_first = uses.begin()->second;
  ASSERT_TRUE(Writes(cluster, first, memory));

  for (int revokes = 1; revokes <= 2000; ++revokes) {
    const int before = uses_of_first;
    Answer& revoked = cluster.Make<Answer>();
    memory.region.Revoke(revoked.callback());
    ASSERT_TRUE(cluster.Until([&] { return revoked.ok(); }));
    const RemoteKey latest = memory.Key();
    if (uses_of_first == before) continue;
    ASSERT_FALSE(Writes(cluster, first, memory)) << revokes << " revokes";
    ASSERT_TRUE(Writes(cluster, latest, memory)) << revokes << " revokes";
  }
  EXPECT_GT(uses_of_first, 1) << "the rkey never came round";
}

TEST(Regions, AKeyLeavesOutADeviceWhosePortIsDown) {
  Cluster cluster(R"(
      set devices=2
      at 0ms host=owner dev=sim1 -> port_down)");
  Context& owner = cluster.Open("owner");
  cluster.RunFor(absl::Milliseconds(1));
  cluster.Expose("owner", 64).Key();
  EXPECT_EQ(owner.counters()->live_memory_regions.value(), 1);
}

TEST(Regions, RelaxedOrderingIsAskedForOnlyWhenWanted) {
  struct Spy : ForwardingVerbs {
    Spy(Verbs& below, unsigned& seen) : ForwardingVerbs(below), seen(seen) {}
    ibv_mr* RegMrIova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                       unsigned access) override {
      seen = access;
      return below().RegMrIova2(pd, address, length, iova, access);
    }
    unsigned& seen;
  };
  unsigned access = 0;
  char memory[64];
  Cluster cluster;
  cluster.world().AddLayer([&](sim::Host&, Verbs& below) {
    return std::make_unique<Spy>(below, access);
  });
  Context& owner = cluster.Open("owner");
  for (const bool relaxed : {true, false}) {
    ASSERT_OK(owner
                  .Register(memory, sizeof memory,
                            {.remote_write = true, .relaxed_ordering = relaxed})
                  .status());
    EXPECT_EQ((access & IBV_ACCESS_RELAXED_ORDERING) != 0, relaxed);
  }
}

}  // namespace
}  // namespace faultline::promises
