// Batches, and the rails that carry them.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"
#include "transport/device/locality.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::transport_tests {
namespace {

constexpr size_t kPage = 16 << 10;
constexpr size_t kPages = 64;

// Delays the next data packet of the client's, and counts what it posts.
class LateWrite final : public sim::FaultPoints {
 public:
  bool WantsPackets() override { return armed; }
  sim::PacketFate OnPacket(const sim::PacketSite& site) override {
    if (site.at.host != "client" || !std::exchange(armed, false)) return {};
    return {.delay = absl::Milliseconds(900)};
  }

  bool armed = false;
};

class PostCounter final : public ForwardingVerbs {
 public:
  struct Counts {
    int posts = 0;
    int writes = 0;
    int signalled = 0;
  };

  PostCounter(Verbs& below, Counts& counts)
      : ForwardingVerbs(below), counts_(counts) {}

  int PostSend(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) override {
    counts_.posts += chain->opcode == IBV_WR_RDMA_WRITE ? 1 : 0;
    for (const ibv_send_wr* each = chain; each != nullptr; each = each->next) {
      if (each->opcode != IBV_WR_RDMA_WRITE) continue;
      ++counts_.writes;
      counts_.signalled += (each->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    }
    return below().PostSend(qp, chain, bad);
  }

 private:
  Counts& counts_;
};

class Batches : public testing::Test {
 protected:
  void Start(int client_rails, int server_rails, RegionOptions local = {}) {
    scenarios::Setup setup = {};
    setup.client.network.max_rails = client_rails;
    setup.server.network.max_rails = server_rails;
    setup.client.connections.reconnect_timeout =
        setup.server.connections.reconnect_timeout = absl::Seconds(30);
    pair.Set("devices", "4");
    pair.Connect(setup);
    pair.client->WatchHealth(
        [this](const HealthEvent& event) { events.push_back(event); });
    for (size_t i = 0; i < source.size(); ++i)
      source[i] = static_cast<char>(i * 7 + i / kPage);
    near = pair.client->Register(source.data(), source.size(), local).value();
    far = pair.server
              ->Register(target.data(), target.size(),
                         {.remote_read = true, .remote_write = true})
              .value();
    key = far.Key().value();
  }

  // Page N goes to page N, but no two in a row are neighbours.
  template <typename Piece = PutPiece>
  std::vector<Piece> Scattered(size_t pages = kPages) const {
    std::vector<Piece> pieces;
    while (pages-- > 0)
      pieces.push_back({near.Slice(pages * kPage, kPage), &key, pages * kPage});
    return pieces;
  }

  Completion Put(const BatchOptions& options = {}) {
    Result result;
    EXPECT_EQ(pair.to_server.PutBatch(Scattered(), result.callback(), options),
              absl::OkStatus());
    return pair.Wait(result);
  }

  std::string RailsInUse() const {
    std::vector<RailInfo> rails = pair.to_server.rails();
    std::ranges::sort(rails, {}, &RailInfo::device);
    std::string names;
    for (const RailInfo& rail : rails)
      names += rail.bytes > 0 ? rail.device : "";
    return names;
  }

  bool HasRails(size_t count) {
    return pair.Until([&] {
      return pair.to_server.rails().size() == count &&
             pair.to_client.rails().size() == count;
    });
  }

  sim::Fabric& fabric() { return FabricOf(pair.world); }
  sim::PortScope Nic(const char* host, const char* device) {
    return {.host = pair.world.host(host).id(), .device = device};
  }

  std::string source = std::string(kPages * kPage, 0);
  std::string target = source;
  std::vector<HealthEvent> events;
  PostCounter::Counts counts;
  LateWrite late;
  Pair pair;
  Region near;
  Region far;
  RemoteKey key;
};

TEST_F(Batches, PiecesAreMergedAndChainedAndFewAreSignalled) {
  pair.world.AddLayer([this](sim::Host&, Verbs& below) {
    return std::make_unique<PostCounter>(below, counts);
  });
  Start(1, 1);
  counts = {};
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_TRUE(target == source);
  EXPECT_EQ(counts.writes, kPages);
  EXPECT_LE(counts.posts, 2);
  EXPECT_LE(counts.signalled, 2);

  counts = {};
  std::vector<PutPiece> in_order = Scattered();
  std::ranges::reverse(in_order);
  Result result;
  ASSERT_EQ(pair.to_server.PutBatch(in_order, result.callback()),
            absl::OkStatus());
  EXPECT_EQ(pair.Wait(result).status, absl::OkStatus());
  EXPECT_EQ(counts.writes, 1);
}

TEST_F(Batches, ABadPieceIsNamedAndNothingHappens) {
  Start(1, 1);
  Result result;
  std::vector<PutPiece> pieces = Scattered(3);
  pieces[2].offset = target.size();
  EXPECT_TRUE(Says(pair.to_server.PutBatch(pieces, result.callback()),
                   absl::StatusCode::kInvalidArgument, "piece 2"));
  pieces[2] = {source, &key, 0};
  EXPECT_TRUE(Says(pair.to_server.PutBatch(pieces, result.callback()),
                   absl::StatusCode::kInvalidArgument, "no slice of a Region"));
  pair.Settle();
  EXPECT_FALSE(result.has_value());
  EXPECT_EQ(target.find_first_not_of('\0'), std::string::npos);
}

TEST_F(Batches, TheNotificationComesAfterEveryByteOfEveryRail) {
  Start(4, 4);
  ASSERT_TRUE(HasRails(4));
  std::string payload(8, ' ');
  bool was_whole = false;
  ASSERT_TRUE(
      pair.to_client
          .Receive(7, {payload.data(), payload.size()},
                   [&](const Completion&) { was_whole = target == source; })
          .ok());
  fabric().SetFaultPoints(&late);
  late.armed = true;
  EXPECT_EQ(Put({.notify = {{.tag = 7, .payload = "request1"}}}).status,
            absl::OkStatus());
  pair.Settle();
  EXPECT_TRUE(was_whole);
  EXPECT_EQ(payload, "request1");
  EXPECT_EQ(RailsInUse(), "sim0sim1sim2sim3");
}

TEST_F(Batches, TheAcceptingEndUsesTheRailsToo) {
  Start(4, 4, {.remote_read = true});
  ASSERT_TRUE(HasRails(4));
  const RemoteKey theirs = near.Key().value();
  Result result;
  ASSERT_EQ(
      pair.to_client.GetBatch({{far.All(), &theirs, 0}}, result.callback()),
      absl::OkStatus());
  EXPECT_EQ(pair.Wait(result).status, absl::OkStatus());
  EXPECT_TRUE(target == source);
  for (const RailInfo& rail : pair.to_client.rails())
    EXPECT_GT(rail.bytes, 0) << rail.device;
}

TEST_F(Batches, APeerThatWantsNoRailsGetsNone) {
  Start(4, 1);
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_TRUE(pair.to_server.rails().empty());
  EXPECT_EQ(pair.client->counters()->live_connections.value(), 1);
}

TEST_F(Batches, PortsArePairedByWhatReachesWhat) {
  for (const char* host : {"client", "server"}) {
    pair.world.host(host);
  }
  pair.Set("devices", "4");
  for (const auto& [host, device] :
       {std::pair("client", "sim1"), {"server", "sim2"}}) {
    ASSERT_EQ(fabric().Set("fabric", "1", host, device), absl::OkStatus());
  }
  Start(4, 4);
  ASSERT_TRUE(HasRails(4));
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_EQ(RailsInUse(), "sim0sim1sim2sim3");
}

TEST_F(Batches, TheNearestRailsAreUsedForAsLongAsOneWorks) {
  Start(4, 4, {.numa_node = 1});
  ASSERT_TRUE(HasRails(4));
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_EQ(RailsInUse(), "sim1sim3");
  for (const char* device : {"sim1", "sim3"})
    ASSERT_TRUE(fabric().PortDown(Nic("client", device)).ok());
  EXPECT_EQ(Put().status, absl::OkStatus());
}

TEST(Locality, ASharedSwitchIsNearerThanASharedNode) {
  const internal::Locality gpu = {0, "/sys/devices/pci0/a/b/gpu/"};
  EXPECT_GT(gpu.NearnessTo({0, "/sys/devices/pci0/a/c/nic/"}),
            gpu.NearnessTo({0, "/sys/devices/pci0/ab/nic/"}));
  EXPECT_GT(gpu.NearnessTo({0, "/sys/devices/pci1/nic/"}),
            gpu.NearnessTo({1, "/sys/devices/pci2/nic/"}));
}

TEST_F(Batches, ALateWriteOfAFailedRailCannotLand) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  fabric().SetFaultPoints(&late);
  late.armed = true;
  Result result;
  ASSERT_EQ(pair.to_server.PutBatch({{near.Slice(0, 100), &key, 0}},
                                    result.callback()),
            absl::OkStatus());
  pair.Until([&] { return !late.armed; });
  ASSERT_TRUE(
      fabric()
          .KillDevice(Nic("client", pair.to_server.rails()[0].device.c_str()))
          .ok());
  EXPECT_EQ(pair.Wait(result).status, absl::OkStatus());
  EXPECT_EQ(target.substr(0, 100), source.substr(0, 100));
  EXPECT_EQ(pair.to_server.counters()->bytes_repeated.value(), 100);

  std::ranges::fill(target, 'x');
  pair.Until([] { return false; }, absl::Seconds(2));
  EXPECT_EQ(target.find_first_not_of('x'), std::string::npos);
}

TEST_F(Batches, ARailThatReturnsIsUsedAgainAndOneThatFlapsEverLater) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  constexpr int kFlaps = 10;
  std::vector<absl::Duration> waits;
  for (int flap = 0; flap < kFlaps; ++flap) {
    ASSERT_TRUE(fabric().PortDown(Nic("server", "sim1")).ok());
    EXPECT_EQ(Put().status, absl::OkStatus());
    ASSERT_TRUE(fabric().PortUp(Nic("server", "sim1")).ok());
    const absl::Duration back = pair.world.now();
    ASSERT_TRUE(HasRails(2));
    waits.push_back(pair.world.now() - back);
  }
  EXPECT_GT(waits.back(), 4 * waits.front()) << testing::PrintToString(waits);
  EXPECT_EQ(pair.client->counters()->rail_failures.value(), kFlaps);
  EXPECT_EQ(pair.client->counters()->live_rails.value(), 2);
  EXPECT_EQ(pair.server->counters()->port_failures.value(), kFlaps);
  EXPECT_EQ(std::ranges::count(events, HealthEvent::Kind::kRailDown,
                               &HealthEvent::kind),
            kFlaps);
  EXPECT_EQ(pair.to_server.info().generation, 1);
}

TEST_F(Batches, ADeadKeyFailsItsBatchAndIsNotTriedOnEveryRail) {
  Start(4, 4);
  ASSERT_TRUE(HasRails(4));
  far.Revoke(nullptr);
  pair.Settle();
  Result result;
  ASSERT_EQ(pair.to_server.PutBatch(Scattered(1), result.callback()),
            absl::OkStatus());
  EXPECT_EQ(pair.Wait(result).status.code(),
            absl::StatusCode::kPermissionDenied);
  EXPECT_EQ(pair.client->counters()->rail_failures.value(), 1);
}

// The request that is refused is then in the middle of a chain.
TEST_F(Batches, ADeadKeyCostsOneConnectionHoweverManyPiecesAndBatchesHaveIt) {
  Start(1, 1);
  far.Revoke(nullptr);
  pair.Settle();
  std::array<Result, 3> results;
  for (Result& result : results) {
    ASSERT_EQ(pair.to_server.PutBatch(Scattered(4), result.callback()),
              absl::OkStatus());
  }
  for (Result& result : results) {
    EXPECT_EQ(pair.Wait(result).status.code(),
              absl::StatusCode::kPermissionDenied);
  }
  const auto counters = pair.to_server.counters();
  EXPECT_EQ(counters->local_failures.value() + counters->peer_failures.value(),
            1);
}

TEST_F(Batches, ADeadKeyFailsNoOtherBatch) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  const RemoteKey dead = key;
  far.Revoke(nullptr);
  pair.Settle();
  key = far.Key().value();
  Result bad;
  ASSERT_EQ(pair.to_server.PutBatch({{near.All(), &dead, 0}}, bad.callback()),
            absl::OkStatus());
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_EQ(pair.Wait(bad).status.code(), absl::StatusCode::kPermissionDenied);
}

TEST_F(Batches, OneThatFailsHasSentNoNotificationWheneverItTimesOut) {
  Start(2, 2);
  for (int micros = 0; micros < 80; ++micros) {
    ASSERT_TRUE(HasRails(2));
    const auto tag = static_cast<uint64_t>(micros);
    const Completion result =
        Put({.notify = {{.tag = tag}}, .timeout = absl::Microseconds(micros)});
    pair.Until([] { return false; }, absl::Seconds(1));
    const std::optional<Envelope> seen = pair.server->Probe(tag);
    if (result.outcome == Outcome::kUnknown) continue;
    EXPECT_EQ(seen && !seen->lost, result.status.ok()) << micros;
  }
}

TEST_F(Batches, ATimeoutInAnOutageCostsOnlyItsOwnBatch) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  ASSERT_TRUE(fabric().PortDown(Nic("server", "")).ok());
  bool released = false;
  const Completion result = Put({.timeout = absl::Milliseconds(10),
                                 .on_release = [&] { released = true; }});
  EXPECT_EQ(result.outcome, Outcome::kUnknown);
  EXPECT_FALSE(result.released || released);
  ASSERT_TRUE(fabric().PortUp(Nic("server", "")).ok());
  EXPECT_EQ(Put().status, absl::OkStatus());
  EXPECT_TRUE(pair.Until([&] { return released; }));
}

TEST_F(Batches, EveryRailThatCameUpIsReportedDown) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  pair.to_server.Close();
  pair.Until([&] { return events.size() == 4; });
  EXPECT_EQ(std::ranges::count(events, HealthEvent::Kind::kRailDown,
                               &HealthEvent::kind),
            2);
}

TEST_F(Batches, AFlushAndAGracefulCloseWaitForThem) {
  Start(2, 2);
  Result first;
  Result flush;
  Result last;
  ASSERT_EQ(pair.to_server.PutBatch(Scattered(), first.callback()),
            absl::OkStatus());
  ASSERT_EQ(pair.to_server.Flush(flush.callback()), absl::OkStatus());
  EXPECT_EQ(pair.Wait(flush).status, absl::OkStatus());
  EXPECT_TRUE(first.has_value() && target == source);

  ASSERT_EQ(pair.to_server.PutBatch(Scattered(), last.callback(),
                                    {.notify = {{.tag = 1}}}),
            absl::OkStatus());
  pair.to_server.Close();
  EXPECT_EQ(pair.Wait(last).status, absl::OkStatus());
  EXPECT_TRUE(pair.Until(
      [&] { return pair.server->counters()->live_connections.value() == 0; }));
  EXPECT_EQ(pair.server->counters()->rail_failures.value(), 0);
}

TEST_F(Batches, OneDoesNotGoOnThroughAnEndpointThatThePeerHasGivenUp) {
  scenarios::Setup setup = {};
  setup.client.connections.reconnect_timeout = absl::Seconds(30);
  pair.Connect(setup);
  near = pair.client->Register(source.data(), source.size()).value();
  far = pair.server
            ->Register(target.data(), target.size(), {.remote_write = true})
            .value();
  key = far.Key().value();
  std::ranges::fill(source, 's');
  ASSERT_TRUE(fabric().PortDown(Nic("server", "")).ok());
  Result result;
  ASSERT_EQ(pair.to_server.PutBatch(Scattered(), result.callback()),
            absl::OkStatus());
  ASSERT_TRUE(pair.Until(
      [&] { return pair.to_client.info().state == EndpointState::kFailed; }));
  ASSERT_TRUE(fabric().PortUp(Nic("server", "")).ok());
  EXPECT_TRUE(Says(pair.Wait(result).status, absl::StatusCode::kAborted,
                   "given its endpoint up"));
  EXPECT_EQ(target.find('s'), std::string::npos);
}

TEST_F(Batches, APeerThatNeverFencesLosesTheEndpoint) {
  Start(2, 2);
  ASSERT_TRUE(HasRails(2));
  ASSERT_TRUE(fabric().PortDown(Nic("server", "sim1")).ok());
  Result result;
  ASSERT_EQ(pair.to_server.PutBatch(Scattered(), result.callback()),
            absl::OkStatus());
  // The server makes no progress.
  ASSERT_EQ(pair.client->RunUntil([&] { return result.has_value(); },
                                  absl::Seconds(20)),
            absl::OkStatus());
  EXPECT_EQ(result->outcome, Outcome::kUnknown);
  EXPECT_EQ(pair.to_server.info().state, EndpointState::kFailed);
}

}  // namespace
}  // namespace faultline::transport_tests
