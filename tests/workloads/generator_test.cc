#include "tests/workloads/generator.h"

#include <cstdint>
#include <set>
#include <vector>

#include "gtest/gtest.h"

namespace faultline::workloads {
namespace {

void Collect(const std::vector<Step>& steps, std::set<Action>& actions,
             std::set<Fault>& faults) {
  for (const Step& step : steps) {
    actions.insert(step.action);
    if (step.action == Action::kFault) faults.insert(step.fault);
    Collect(step.in_callback, actions, faults);
  }
}

TEST(Generator, ReachesEveryActionFaultAndNumberOfHosts) {
  std::set<Action> actions;
  std::set<Fault> faults;
  std::set<size_t> hosts;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    SeededChoices choices(seed);
    const Workload workload = Generate(choices, Nic::kSimulated);
    hosts.insert(workload.hosts.size());
    for (const HostSpec& host : workload.hosts) {
      Collect(host.script, actions, faults);
    }
  }
  // The runner opens and joins by itself.
  actions.insert({Action::kOpen, Action::kJoin});
  EXPECT_EQ(actions.size(), static_cast<size_t>(Action::kFault) + 1);
  EXPECT_EQ(faults.size(), static_cast<size_t>(Fault::kPartition) + 1);
  EXPECT_EQ(hosts, (std::set<size_t>{2, 3, 4, 5, 6, 7, 8}));
}

TEST(Generator, AsksNothingOfARealNicThatOnlyTheSimulatorHas) {
  std::set<Action> actions;
  std::set<Fault> faults;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SeededChoices choices(seed);
    const Workload workload = Generate(choices, Nic::kReal);
    EXPECT_TRUE(workload.settings.empty());
    for (const HostSpec& host : workload.hosts) {
      Collect(host.script, actions, faults);
      EXPECT_EQ(host.regions[0].memory, RegionSpec::Memory::kHost);
    }
  }
  EXPECT_TRUE(faults.empty());
}

}  // namespace
}  // namespace faultline::workloads
