// Opening a context, and looking at devices.
#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/matrices/situations/situation.h"
#include "transport/devices.h"
#include "transport/verbs/verb_status.h"

namespace faultline::matrices {
namespace {

absl::Status OpenWith(Situation& s, const ContextOptions& options) {
  s.options = options;
  return s.node(absl::StrCat("host", s.world.hosts().size())).Open();
}

SITUATION(Opening, SaysWhatIsMissing,
          "set host=client devices=0\nat 0s host=server -> port_down") {
  REQUIRE_SAYS(s.client().Open(), "no RDMA device");
  REQUIRE_SAYS(s.server().Open(), "no active port: sim0 port 1: it is DOWN");
  REQUIRE_OK(s.node("healthy").Open());
}

SITUATION(Opening, RefusesASettingByNameWithTheDevicesLimit, "") {
  using O = ContextOptions;
  const std::pair<void (*)(O&), const char*> cases[] = {
      {[](O& o) { o.network.mtu = 4096; },
       "sim0 port 1: mtu 4096 is above its active MTU 1024"},
      {[](O& o) { o.network.port = 2; },
       "port 2 is above its number of ports, 1"},
      {[](O& o) { o.network.gid_index = 16; },
       "gid_index 16 is beyond its table of 16"},
      {[](O& o) { o.network.gid_subnet = "192.168.0.0/16"; },
       "no GID in gid_subnet 192.168.0.0/16"},
      {[](O& o) { o.network.devices = {"mlx5_0"}; },
       "\"mlx5_0\", but this host has sim0"},
      {[](O& o) { o.network.dscp = 64; }, "dscp"},
      {[](O& o) { o.network.pkey = 0x10000; }, "pkey 65536 is not from"},
      {[](O& o) { o.network.pkey = 0x8000; }, "names no partition"},
      {[](O& o) { o.network.mtu = 1000; }, "is not 256, 512"},
      {[](O& o) { o.network.gid_subnet = "ten"; }, "is not like 10.1.0.0/16"},
      {[](O& o) { o.network = {.gid_subnet = "10.0.0.0/8", .gid_index = 1}; },
       "both set"},
      {[](O& o) { o.connections.connect_timeout = {}; }, "is not above zero"},
      {[](O& o) { o.connections.drain_timeout = -kPrompt; }, "is negative"},
      {[](O& o) { o.connections.close_timeout = absl::InfiniteDuration(); },
       "close_timeout must be finite"},
      {[](O& o) { o.connections.job_keys.alternate = "k"; }, "no current one"},
      {[](O& o) { o.connections.job_keys.current.assign(1 << 20, 'k'); },
       "a key of more than"},
      {[](O& o) { o.network = {.devices = {"sim0"}, .mtu = 4096}; },
       "mtu 4096"},
      {[](O& o) { o.connections.max_connections = 0; }, "max_connections"},
      {[](O& o) { o.data.stall_timeout = {}; }, "stall_timeout"},
      {[](O& o) { o.data.srq_depth = 40000; }, "the limit of sim0 is 32767"},
  };
  for (const auto& [change, words] : cases) {
    ContextOptions options = TwoLaneOptions();
    change(options);
    REQUIRE_SAYS(OpenWith(s, options), words);
    REQUIRE(s.fabric().LiveObjects().empty());
  }
}

SITUATION(Opening, ADeviceIsTriedAgainWhateverItsErrno,
          "set devices=2\nget_device_list host=client nth=3 -> ENOSYS") {
  REQUIRE_OK(s.client().Open());
  const Counter& devices = s.client().counters().live_devices;
  REQUIRE(s.Within(kPrompt, [&] { return devices.value() == 2; }));
}

SITUATION(Opening, KeepsTryingWhatItCouldNotRollBack,
          "alloc_pd -> ENOMEM\nclose_device -> EIO") {
  REQUIRE(VerbErrno(s.client().Open()) == ENOMEM);
  REQUIRE(s.client().HasLogged("1 verbs objects are left"));
  REQUIRE(s.fabric().LiveObjects().size() == 1);
  s.cell.StopFaults();
  s.world.RunFor(absl::Seconds(2));
  REQUIRE(s.fabric().LiveObjects().empty());
  // The caller's hooks may be gone once Open has returned.
  REQUIRE(!s.client().HasLogged("is gone"));
}

SITUATION(Opening, RollsBackWithNoThread,
          "alloc_pd -> ENOMEM\npoint name=start_thread -> fail") {
  REQUIRE(VerbErrno(s.client().Open()) == ENOMEM);
  REQUIRE(s.fabric().LiveObjects().empty());
  REQUIRE(s.client().log().find('\n') + 1 == s.client().log().size());
}

SITUATION(Opening, SaysSoWhenItMustLeak,
          "alloc_pd -> ENOMEM\nclose_device -> EIO\n"
          "point name=start_thread -> fail") {
  REQUIRE(VerbErrno(s.client().Open()) == ENOMEM);
  REQUIRE(s.client().HasLogged("they are leaked"));
}

SITUATION(Opening, AListenerThatCannotBeWatchedIsAnError,
          "listening: point name=listen -> pass\n"
          "point name=watch after=listening nth=1 -> fail") {
  REQUIRE_SAYS(s.server().Open(), "watch");
  REQUIRE_OK(s.server().Open());
}

SITUATION(Opening, InspectionExplainsEachDevice,
          "set devices=2\nset host=bare devices=0\n"
          "at 0s host=client dev=sim1 -> port_down\n"
          "point host=server name=read_system_file -> fail") {
  const auto inspect = [&](const char* host, const NetworkOptions& options) {
    absl::StatusOr<std::vector<DeviceReport>> reports;
    if (s.world.host(host).crashed()) return reports;
    bool done = false;
    s.world.Run(host, [&](sim::Host& on) {
      reports = InspectDevices(s.cell.FallibleBackend(on), options);
      done = true;
      // What it could not destroy stays until its process ends.
      for (const faults::Rule* rule : s.cell.Fired()) {
        if (rule->where == Verb::kDeallocPd ||
            rule->where == Verb::kCloseDevice) {
          on.Crash();
        }
      }
    });
    s.world.Await([&] { return done; }, "an inspection");
    return reports;
  };
  const auto reports = inspect("client", {});
  REQUIRE_OK(reports.status());
  REQUIRE(reports->size() == 2);
  const DeviceReport& first = reports->front();
  REQUIRE_OK(first.status);
  REQUIRE(first.ports.size() == 1 && first.ports[0].chosen_gid_index == 1);
  REQUIRE(first.pci_address != reports->back().pci_address);
  REQUIRE(first.numa_node >= 0);
  REQUIRE_SAYS(reports->back().status, "sim1 port 1: it is DOWN");

  const auto unplaced = inspect("server", {});
  REQUIRE_OK(unplaced.status());
  REQUIRE(unplaced->front().numa_node == -1);
  REQUIRE(unplaced->front().pci_address.empty());
  REQUIRE_SAYS(inspect("client", {.dscp = 64}).status(), "dscp");
  REQUIRE_SAYS(inspect("bare", {}).status(), "no RDMA device");
}

// Few enough cells to run them all.
FAULT_MATRIX(
    Opening, AnyFailedCallIsReportedAndRolledBack,
    .kinds = {faults::FaultKind::kCallError, faults::FaultKind::kPoint},
    .sites =
        [](const faults::Rule& site) {
          return site.where != Verb::kPollCq && site.where != Verb::kGetCqEvent;
        },
    .max_singles = 200, .world = {.real_descriptors = false}) {
  Witness& witness = cell.Make<Witness>(world, cell);
  world.Run("client", [&](sim::Host& host) {
    auto context = Context::Open(cell.FallibleBackend(host),
                                 witness.Hooked(TwoLaneOptions()));
    EXPECT_EQ(witness.Ok(context.status()), IsUndisturbed());
    cell.StopFaults();
    world.RunFor(absl::Seconds(3));
  });
}

}  // namespace
}  // namespace faultline::matrices
