// Handles, and the simulator's guarded access to the program's memory.
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "verbs_sim/checks/guarded_access.h"
#include "verbs_sim/tests/test_rig.h"

namespace faultline::sim {
namespace {

constexpr size_t kLongestCopy = 80;

TEST(GuardedCopy, IsMemmoveAtEveryLengthAndOverlap) {
  std::vector<char> start(3 * kLongestCopy);
  std::iota(start.begin(), start.end(), 0);
  for (size_t length = 0; length <= kLongestCopy; ++length) {
    for (size_t to = 0; to <= 2 * kLongestCopy; ++to) {
      std::vector<char> ours = start;
      std::vector<char> expected = start;
      ASSERT_TRUE(nic::GuardedCopy(&ours[to], &ours[kLongestCopy], length));
      std::memmove(&expected[to], &expected[kLongestCopy], length);
      ASSERT_EQ(ours, expected) << length << " bytes to " << to;
    }
  }
}

TEST(GuardedCopy, FailsIfOneByteAtEitherEndFaults) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* const mapping = static_cast<char*>(
      mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char* const usable = mapping + page;
  ASSERT_EQ(mprotect(usable, page, PROT_READ | PROT_WRITE), 0);
  char good[kLongestCopy] = {};
  for (size_t length = 1; length <= kLongestCopy; ++length) {
    char* const last = usable + page - length;
    EXPECT_TRUE(nic::GuardedCopy(last, good, length)) << length;
    EXPECT_TRUE(nic::GuardedCopy(good, last, length)) << length;
    for (char* bad : {usable - 1, last + 1, static_cast<char*>(nullptr)}) {
      EXPECT_FALSE(nic::GuardedCopy(bad, good, length)) << length;
      EXPECT_FALSE(nic::GuardedCopy(good, bad, length)) << length;
    }
  }
  munmap(mapping, 3 * page);
}

TEST(NicWildArguments, APageThatWasUsableIsRefusedOnceItIsUnmapped) {
  Rig rig;
  rig.a.Open();
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* attr = static_cast<ibv_device_attr*>(page);
  ASSERT_EQ(rig.a.verbs->QueryDevice(rig.a.context, attr), 0);
  ASSERT_EQ(munmap(page, 4096), 0);
  EXPECT_EQ(rig.a.verbs->QueryDevice(rig.a.context, attr), EFAULT);
}

TEST(NicKeys, ALocalKeyMustStillHoldWhenTheNicReadsThroughIt) {
  for (const bool deregisters : {true, false}) {
    Rig rig;
    rig.Connect();
    Verbs& verbs = *rig.a.verbs;
    rig.a.Post(IBV_WR_RDMA_WRITE, 8, rig.b);
    ASSERT_EQ(deregisters
                  ? verbs.DeregMr(rig.a.mr)
                  : verbs.ReregMr(rig.a.mr, IBV_REREG_MR_CHANGE_TRANSLATION,
                                  nullptr, rig.a.buffer.data(), 4, 0),
              0);
    rig.Settle();
    EXPECT_EQ(rig.a.Completions(), "1:LOC_PROT_ERR");
    EXPECT_EQ(rig.b.BytesChanged(), 0U);
  }
}

TEST(NicHandles, AreKnownByTheirExactAddressHoweverManyThereAre) {
  Rig rig;
  rig.a.Open();
  std::vector<ibv_qp*> qps(5000);  // More than the quarantine holds.
  for (ibv_qp*& qp : qps) qp = rig.a.Create();
  for (size_t i = 0; i < qps.size(); ++i) {
    const char* const handle = reinterpret_cast<const char*>(qps[i]);
    ASSERT_EQ(rig.fabric().Identify(handle).value().ordinal, i + 1);
    ASSERT_FALSE(rig.fabric().Identify(handle + 8).has_value());
  }
  for (ibv_qp* qp : qps) ASSERT_EQ(rig.a.verbs->DestroyQp(qp), 0);
  EXPECT_FALSE(rig.fabric().Identify(qps.front()).has_value());
  EXPECT_TRUE(rig.fabric().Identify(qps.back()).has_value());
}

}  // namespace
}  // namespace faultline::sim
