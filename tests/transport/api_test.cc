// What the transport refuses, and what it keeps.
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"
#include "transport/channel/operations.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::transport_tests {
namespace {

using enum absl::StatusCode;

void Ignore(const Completion&) {}

int LiveRegions(Pair& pair, absl::string_view host) {
  int count = 0;
  for (const sim::ObjectInfo& object :
       FabricOf(pair.world).LiveObjects(pair.world.host(host).id())) {
    count += object.kind == sim::ObjectKind::kMr ? 1 : 0;
  }
  return count;
}

TEST(Options, WrongOnesAreRefusedByName) {
  using Lane = LaneOptions;
  using Data = DataPathOptions;
  const std::pair<void (*)(Data&), const char*> cases[] = {
      {[](Data& d) { d.lanes.pop_back(); }, "large is on 0 lanes"},
      {[](Data& d) { d.lanes.emplace_back(); }, "barrier is on 2 lanes"},
      {[](Data& d) { d.lanes[1].send_depth = 1; }, "lanes[1]: send_depth is 1"},
      {[](Data& d) { d.lanes[3].receive_depth = 3; }, "receive_depth is 3"},
      {[](Data& d) { d.lanes[1].buffer_bytes = 64; }, "buffer_bytes is 64"},
      {[](Data& d) { d.lanes[1].receives = Lane::Receives::kEmpty; },
       "kPooled"},
      {[](Data& d) { d.lanes[0].receives = Lane::Receives::kCaller; },
       "kLarge"},
      {[](Data& d) { d.one_sided = d.two_sided = false; }, "both off"},
      {[](Data& d) { d.stall_timeout = {}; }, "stall_timeout"},
      {[](Data& d) { d.release_grace = -absl::Seconds(1); }, "release_grace"},
      {[](Data& d) { d.srq_depth = 40000; }, "the limit of sim0 is 32767"},
      {[](Data& d) { d.lanes = {{.receive_depth = 300}}; }, "sim0 is 1000"},
  };
  Pair pair;
  pair.Set("max_qp_wr", "1000");
  for (const auto& [change, words] : cases) {
    ContextOptions options;
    change(options.data);
    EXPECT_TRUE(
        Says(Context::Open(pair.world.host("host").backend(), options).status(),
             kInvalidArgument, words));
  }
}

TEST(Options, EachSideCanBeTurnedOff) {
  scenarios::Setup setup = scenarios::FiveLanes();
  setup.client.data.one_sided = false;
  setup.server.data.two_sided = false;
  char word[8] = {};
  Pair pair;
  pair.Connect(setup);
  const Region region = *pair.server->Register(word, 8, {.remote_write = true});
  EXPECT_TRUE(Says(pair.to_server.Send(1, {word, 8}, nullptr),
                   kFailedPrecondition, "two_sided is off at the peer"));
  EXPECT_TRUE(Says(pair.to_client.Send(1, {word, 8}, nullptr),
                   kFailedPrecondition, "two_sided is off in this context"));
  EXPECT_TRUE(Says(pair.to_server.Put({word, 8}, *region.Key(), 0, nullptr),
                   kFailedPrecondition, "one_sided is off in this context"));
  EXPECT_TRUE(Says(pair.to_client.Put({word, 8}, *region.Key(), 0, nullptr),
                   kFailedPrecondition, "one_sided is off at the peer"));
  EXPECT_TRUE(
      Says(pair.client->Register(word, 8, {.remote_read = true}).status(),
           kFailedPrecondition, "one_sided"));
  Result signalled;
  ASSERT_TRUE(pair.to_client.ExpectSignal(5, signalled.callback()).ok());
  EXPECT_EQ(pair.to_server.Signal(5, nullptr), absl::OkStatus());
  EXPECT_EQ(pair.Wait(signalled).status, absl::OkStatus());
}

TEST(Operations, BadArgumentsAreRefusedAndHarmNothing) {
  std::vector<char> near(1000);
  std::vector<char> far(1000);
  Pair pair;
  pair.Connect();
  Endpoint& peer = pair.to_server;
  const Region local = *pair.client->Register(
      near.data(), near.size(), {.remote_read = true, .read_only = true});
  const Region remote = *pair.server->Register(
      far.data(), far.size(), {.remote_write = true, .remote_atomic = true});
  const RemoteKey key = *remote.Key();
  const Buffer word = local.Slice(0, 8);
  const Buffer plain = absl::MakeSpan(near);

  EXPECT_TRUE(Says(peer.Put(word, key, 993, Ignore), kInvalidArgument, "993"));
  EXPECT_TRUE(
      Says(peer.Put(word, key, ~0ULL, Ignore), kInvalidArgument, "over"));
  EXPECT_TRUE(Says(peer.Put(local.Slice(999, 2), key, 0, Ignore),
                   kInvalidArgument, "overruns its region"));
  EXPECT_TRUE(Says(peer.Put(remote.Slice(0, 8), key, 0, Ignore),
                   kInvalidArgument, "another context"));
  EXPECT_TRUE(Says(peer.Put(plain, key, 0, nullptr), kInvalidArgument, "472"));
  EXPECT_TRUE(Says(peer.Send(1, plain, nullptr), kInvalidArgument, "472"));
  EXPECT_TRUE(Says(peer.SendActive(1, plain, Ignore), kInvalidArgument, "472"));
  EXPECT_TRUE(
      Says(peer.Send(1, {nullptr, 4}, Ignore), kInvalidArgument, "addr"));
  EXPECT_TRUE(Says(peer.Send(1, word, nullptr, {.synchronous = true}),
                   kInvalidArgument, "callback"));
  EXPECT_TRUE(
      Says(peer.Get(word, key, 0, Ignore), kInvalidArgument, "read_only"));
  EXPECT_TRUE(
      Says(peer.Get(plain, key, 0, Ignore), kPermissionDenied, "remote_read"));
  EXPECT_TRUE(Says(peer.Get(plain, *local.Key(), 0, Ignore),
                   kFailedPrecondition, "another peer"));
  EXPECT_TRUE(Says(peer.Add(key, 4, 1, Ignore), kInvalidArgument, "aligned"));
  EXPECT_TRUE(Says(peer.Receive(1, plain, nullptr).status(), kInvalidArgument,
                   "callback"));
  EXPECT_TRUE(Says(pair.client->ReceiveClaimed(MessageId{7}, plain, Ignore),
                   kNotFound, "claimed"));
  EXPECT_TRUE(Says(pair.client->self().Put(word, key, 0, Ignore),
                   kUnimplemented, "self()"));
  EXPECT_TRUE(
      Says(Endpoint().Signal(1, nullptr), kFailedPrecondition, "no such"));

  Result put;
  ASSERT_EQ(peer.Put(word, key, 992, put.callback()), absl::OkStatus());
  EXPECT_EQ(pair.Wait(put).status, absl::OkStatus());
}

TEST(Operations, AWrongCookieFailsTheReceiveAndTheConnection) {
  Pair pair;
  pair.Connect();
  Result result;
  ASSERT_TRUE(pair.to_client.ExpectSignal(5, result.callback()).ok());
  ASSERT_TRUE(pair.to_server.Signal(6, nullptr).ok());
  EXPECT_TRUE(Says(pair.Wait(result).status, kDataLoss, "6 came where 5"));
  EXPECT_TRUE(pair.Until(
      [&] { return pair.to_client.info().state == EndpointState::kFailed; }));
}

TEST(Operations, NoIdIsZeroEvenWhenItsGenerationWraps) {
  internal::Operations operations(RealPlatform(), absl::ZeroDuration());
  internal::Operation* operation = operations.New();
  operation->id |= ~uint64_t{0} << 30;  // The last generation.
  operations.Free(operation);
  operation = operations.New();
  EXPECT_NE(operation->id, 0);
  EXPECT_EQ(operations.Find(operation->id), operation);
  EXPECT_EQ(operations.Find(0), nullptr);
}

TEST(Operations, ACallbackCannotBlock) {
  Pair pair;
  pair.Connect();
  absl::Status status;
  pair.client->Post([&] { status = pair.to_server.SendAndWait(1, {}).status; });
  pair.Settle();
  EXPECT_TRUE(Says(status, kFailedPrecondition, "inside a callback"));
}

TEST(Memory, ARegionIsOnlyOnTheDevicesThatNeedIt) {
  std::vector<char> memory(2 << 20);
  Pair pair;
  pair.Set("devices", "2");
  pair.Set("memlock", "1900KiB");
  pair.Connect();
  const int before = LiveRegions(pair, "client");
  const absl::Status refused =
      pair.client->Register(memory.data(), memory.size()).status();
  EXPECT_TRUE(Says(refused, kResourceExhausted, "2097152 bytes on sim0"));
  EXPECT_TRUE(Says(refused, kResourceExhausted, "limit is 1945600"));

  const Region small =
      *pair.client->Register(memory.data(), 100, {.remote_read = true});
  EXPECT_EQ(LiveRegions(pair, "client"), before + 1);
  // A key must outlast a failover, if the other device has room.
  EXPECT_TRUE(small.Key().ok());
  EXPECT_EQ(LiveRegions(pair, "client"), before + 2);
  const Region large =
      *pair.client->Register(memory.data(), 1 << 20, {.remote_read = true});
  EXPECT_TRUE(large.Key().ok());
  EXPECT_EQ(LiveRegions(pair, "client"), before + 3);
  EXPECT_NE(pair.log.find("1048576 bytes on sim1"), std::string::npos);
}

TEST(Memory, TheCacheHitsEvictsAndIsInvalidated) {
  std::vector<char> near(8000);
  std::vector<char> far(8000);
  scenarios::Setup setup = scenarios::FiveLanes();
  setup.client.data.registration_cache_bytes = 4000;
  Pair pair;
  pair.Connect(setup);
  const Region remote = *pair.server->Register(
      far.data(), far.size(), {.remote_read = true, .remote_write = true});
  const int before = LiveRegions(pair, "client");
  const auto cached_after = [&](size_t offset, size_t size, bool get = false) {
    Result result;
    const Buffer buffer(near.data() + offset, size);
    EXPECT_EQ(
        get ? pair.to_server.Get(buffer, *remote.Key(), 0, result.callback())
            : pair.to_server.Put(buffer, *remote.Key(), 0, result.callback()),
        absl::OkStatus());
    EXPECT_EQ(pair.Wait(result).status, absl::OkStatus());
    pair.Until([] { return false; }, absl::Milliseconds(5));
    return LiveRegions(pair, "client") - before;
  };
  EXPECT_EQ(cached_after(0, 2000), 1);
  EXPECT_EQ(cached_after(500, 1000), 1) << "it is inside the first";
  EXPECT_EQ(cached_after(0, 2000, /*get=*/true), 1) << "it replaces the first";
  EXPECT_EQ(cached_after(2000, 2000), 2);
  EXPECT_EQ(cached_after(0, 8000), 2) << "it is too large to keep";
  EXPECT_EQ(cached_after(4000, 1000), 2) << "it evicts the first";
  pair.client->InvalidateCache(near.data() + 3999, 1);
  EXPECT_EQ(cached_after(4000, 1000), 1);
}

}  // namespace
}  // namespace faultline::transport_tests
