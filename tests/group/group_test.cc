#include "transport/group.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "faults/apply/apply.h"
#include "faults/testing.h"
#include "tests/matrices/node.h"
#include "tests/support/fired.h"
#include "tools/ranks/rank.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline {
namespace {

using multinode::RankOptions;
using multinode::RankResult;
using ::testing::IsSubstring;

constexpr sim::WorldOptions kGroupWorld = {.time_limit = absl::Hours(1),
                                           .real_descriptors = false};

std::string HostOfRank(int rank) { return absl::StrCat("host", rank); }

RankOptions SmallJob(int rank, int size) {
  return {.context = matrices::TwoLaneOptions(),
          .group = {.rank = rank, .size = size, .root_address = "host0:7471"},
          .load = {.message_bytes = 100, .window = 2, .rounds = 1}};
}

// Joins `size` ranks, and gives each to `body`.
void WithGroup(int size, const std::function<void(Group&, Platform&)>& body) {
  sim::World world(kGroupWorld);
  for (int rank = 0; rank < size; ++rank) {
    world.Run(HostOfRank(rank), [&, rank](sim::Host& host) {
      const RankOptions job = SmallJob(rank, size);
      const auto context = Context::Open(host.backend(), job.context).value();
      absl::StatusOr<Group> group = Group::Join(*context, job.group);
      ASSERT_EQ(group.status(), absl::OkStatus());
      body(*group, host.platform());
    });
  }
  for (const sim::Finding& finding : world.Finish())
    ADD_FAILURE() << finding.ToString();
}

// The result of each rank that is left, and when the last one ended.
struct JobEnd {
  std::vector<RankResult> results;
  absl::Duration time;
};

JobEnd RunJob(int size, absl::string_view plan) {
  const auto run =
      faults::AppliedPlan::Create(faults::ParsePlan(plan).value(), kGroupWorld)
          .value();
  sim::World& world = run->world();
  JobEnd end;
  for (int rank = 0; rank < size; ++rank) {
    RankOptions job = SmallJob(rank, size);
    job.report = [&](const auto&...) { end.time = world.now(); };
    world.Run(HostOfRank(rank), [&end, job](sim::Host& host) {
      end.results.push_back(multinode::RunRank(host.backend(), job));
    });
  }
  for (const sim::Finding& finding : world.Finish())
    ADD_FAILURE() << finding.ToString();
  test::ExpectEveryRuleFired(*run);
  return end;
}

TEST(Group, NobodyLeavesABarrierBeforeTheLastHasCome) {
  constexpr int kRanks = 5;
  int arrived = 0;
  WithGroup(kRanks, [&](Group& group, Platform& platform) {
    for (int late = 0; late < kRanks; ++late) {
      if (group.rank() == late) platform.Sleep(absl::Milliseconds(5));
      ++arrived;
      EXPECT_EQ(group.Barrier(), absl::OkStatus());
      EXPECT_GE(arrived, (late + 1) * kRanks);
    }
  });
}

TEST(Group, AllGatherCarriesEmptyAndLargeItemsByRank) {
  const std::vector<std::string> items = {"3:a", "", std::string(100'000, 'x')};
  WithGroup(3, [&](Group& group, Platform&) {
    EXPECT_TRUE(group.AllGather(items[group.rank()]).value() == items);
  });
  WithGroup(1, [&](Group& group, Platform&) {
    EXPECT_EQ(group.AllGather("alone").value().at(0), "alone");
  });
}

// A later buffer at the same address would be sent from the old pages.
TEST(Group, LeavesNoneOfItsOwnBuffersInTheRegistrationCache) {
  constexpr size_t kItemBytes = 100'000;
  sim::World world(kGroupWorld);
  for (int rank = 0; rank < 2; ++rank) {
    world.Run(HostOfRank(rank), [&, rank](sim::Host& host) {
      const auto context =
          Context::Open(host.backend(),
                        {.data = {.registration_cache_bytes = 1 << 20}})
              .value();
      Group group = Group::Join(*context, SmallJob(rank, 2).group).value();
      const auto regions_after = [&](size_t bytes) {
        EXPECT_TRUE(group.AllGather(std::string(bytes, 'x')).ok());
        context->RunUntil([] { return false; }, absl::Milliseconds(5))
            .IgnoreError();
        return std::ranges::count(FabricOf(world).LiveObjects(host.id()),
                                  sim::ObjectKind::kMr, &sim::ObjectInfo::kind);
      };
      const auto before = regions_after(1000);
      EXPECT_EQ(regions_after(kItemBytes), before);
      EXPECT_EQ(group.Barrier(), absl::OkStatus());
    });
  }
  for (const sim::Finding& finding : world.Finish())
    ADD_FAILURE() << finding.ToString();
}

TEST(Group, EveryPatternPassesUnderPacketLoss) {
  const JobEnd end = RunJob(5, "seed 7\npacket p=0.01 -> drop");
  ASSERT_EQ(end.results.size(), 5U);
  for (const RankResult& result : end.results)
    EXPECT_EQ(result.status, absl::OkStatus());
}

TEST(Group, EverySurvivorNamesACrashedRankWheneverItDies) {
  constexpr int kMoments = 8;
  const absl::Duration length = RunJob(4, "").time;
  for (const int victim : {0, 2}) {
    for (int moment = 0; moment < kMoments; ++moment) {
      const std::string plan = absl::StrCat(
          "at ", absl::ToInt64Microseconds(length * moment / kMoments),
          "us host=", HostOfRank(victim), " -> crash");
      SCOPED_TRACE(plan);
      const JobEnd end = RunJob(4, plan);
      EXPECT_EQ(end.results.size(), 3U);
      for (const RankResult& result : end.results) {
        EXPECT_PRED_FORMAT2(IsSubstring,
                            absl::StrCat("rank ", victim, " is lost"),
                            result.status.ToString());
        EXPECT_EQ(result.objects_left, 0);
      }
    }
  }
}

TEST(Group, TakesItsRankFromMpirunBeforeSlurm) {
  GroupOptions options;
  EXPECT_TRUE(absl::IsNotFound(ReadRankFromEnvironment(options)));
  setenv("SLURM_PROCID", "1", 1);
  setenv("SLURM_NTASKS", "2", 1);
  ASSERT_TRUE(ReadRankFromEnvironment(options).ok());
  EXPECT_EQ(options.rank, 1);
  setenv("OMPI_COMM_WORLD_RANK", "3", 1);
  setenv("OMPI_COMM_WORLD_SIZE", "4", 1);
  ASSERT_TRUE(ReadRankFromEnvironment(options).ok());
  EXPECT_EQ(options.size, 4);
  setenv("OMPI_COMM_WORLD_SIZE", "four", 1);
  EXPECT_TRUE(absl::IsInvalidArgument(ReadRankFromEnvironment(options)));
}

TEST(Multinode, FindsOneWrongByte) {
  std::string payload(101, '\0');
  multinode::FillPayload(5, absl::MakeSpan(payload));
  EXPECT_EQ(multinode::FirstWrongByte(5, payload), payload.size());
  EXPECT_LT(multinode::FirstWrongByte(6, payload), 8U);
  ++payload[100];
  EXPECT_EQ(multinode::FirstWrongByte(5, payload), 100U);
}

// Joining, barriers and allgathers, with verified data between them. A rank may
// fail, but not with wrong bytes, and reclaims everything once faults stop.
FAULT_MATRIX(Group, ThreeRanksExchange, .world = kGroupWorld) {
  constexpr int kRanks = 3;
  for (int rank = 0; rank < kRanks; ++rank) {
    auto& context = cell.Make<std::unique_ptr<Context>>();
    world.Run(HostOfRank(rank), [&, rank](sim::Host& host) {
      const RankOptions job = SmallJob(rank, kRanks);
      auto opened = Context::Open(host.backend(), job.context);
      if (!cell.Ok(opened.status())) return;
      context = *std::move(opened);
      absl::StatusOr<Group> group = Group::Join(*context, job.group);
      if (!cell.Ok(group.status())) return;
      const absl::Status status =
          multinode::RunPattern(*context, *group, job.patterns[0],
                                job.methods[1], job.load)
              .status();
      EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "of its message",
                          status.ToString());
      cell.Ok(status);
    });
    cell.AfterFaults(HostOfRank(rank), [&](sim::Host&) {
      if (context == nullptr) return;
      EXPECT_EQ(context->Close(), absl::OkStatus());
      context.reset();
    });
  }
}

}  // namespace
}  // namespace faultline
