// The fast paths of small operations: injections, and messages that complete in
// one poll, which are checked as a run.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"

namespace faultline::transport_tests {
namespace {

using Lie = std::function<void(ibv_wc&)>;

constexpr int kTogether = 5;

// Changes one completion of a poll that returns kTogether.
class LyingVerbs : public ForwardingVerbs {
 public:
  LyingVerbs(Verbs& below, const Lie& lie, int place)
      : ForwardingVerbs(below), lie_(lie), place_(place) {}

  int PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) override {
    const int count = below().PollCq(cq, max_entries, wc);
    if (count == kTogether) lie_(wc[place_]);
    return count;
  }

 private:
  const Lie& lie_;
  int place_;
};

void ExpectAllDespite(const Lie& lie, int place) {
  std::array<std::array<char, 4>, kTogether> buffers = {};
  std::array<Result, kTogether> results;
  Pair pair;
  pair.world.AddLayer([&](sim::Host&, Verbs& below) {
    return std::make_unique<LyingVerbs>(below, lie, place);
  });
  pair.Connect({});
  for (int i = 0; i < kTogether; ++i) {
    ASSERT_TRUE(
        pair.to_client
            .Receive(1, absl::MakeSpan(buffers[i]), results[i].callback())
            .ok());
    ASSERT_TRUE(pair.to_server.Send(1, std::string(4, 'a' + i), nullptr).ok());
  }
  pair.client->backend().platform->Sleep(absl::Milliseconds(1));
  for (int i = 0; i < kTogether; ++i) {
    EXPECT_EQ(pair.Wait(results[i]).status, absl::OkStatus()) << i;
    EXPECT_EQ(buffers[i][3], 'a' + i) << i;
  }
  EXPECT_TRUE(pair.Until(
      [&] { return pair.to_client.info().state == EndpointState::kFailed; }));
}

TEST(Bursts, ALieAnywhereFailsTheConnectionAndLosesNothing) {
  const std::map<std::string, Lie> lies = {
      {"wr_id", [](ibv_wc& wc) { wc.wr_id += 1; }},
      {"status", [](ibv_wc& wc) { wc.status = IBV_WC_LOC_LEN_ERR; }},
      {"opcode", [](ibv_wc& wc) { wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM; }},
      {"byte_len", [](ibv_wc& wc) { wc.byte_len -= 1; }},
      {"qp_num", [](ibv_wc& wc) { wc.qp_num += 1; }},
      {"wc_flags", [](ibv_wc& wc) { wc.wc_flags |= IBV_WC_WITH_IMM; }}};
  for (const auto& [field, lie] : lies) {
    for (const int place : {0, 2, kTogether - 1}) {
      SCOPED_TRACE(testing::Message() << field << " at " << place);
      ExpectAllDespite(lie, place);
    }
  }
}

// Fails the next `refusals` posts.
class RefusingVerbs : public ForwardingVerbs {
 public:
  RefusingVerbs(Verbs& below, int& refusals)
      : ForwardingVerbs(below), refusals_(refusals) {}

  int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) override {
    if (refusals_ == 0) return below().PostSend(qp, wr, bad_wr);
    --refusals_;
    *bad_wr = wr;
    return ENOMEM;
  }

 private:
  int& refusals_;
};

TEST(Bursts, ARefusedInjectionKeepsItsBytesAndItsPlace) {
  int refusals = 0;
  std::string window = "....";
  Pair pair;
  pair.world.AddLayer([&](sim::Host&, Verbs& below) {
    return std::make_unique<RefusingVerbs>(below, refusals);
  });
  pair.Connect({});
  const Region region =
      *pair.server->Register(window.data(), 4, {.remote_write = true});
  const RemoteKey key = *region.Key();
  std::string word = "ab";
  refusals = 2;
  EXPECT_TRUE(pair.to_server.Send(1, word, nullptr).ok());
  EXPECT_TRUE(pair.to_server.Put(word, key, 1, nullptr).ok());
  word = "cd";
  EXPECT_TRUE(pair.to_server.Send(1, word, nullptr).ok());
  EXPECT_TRUE(pair.to_server.Put(word, key, 2, nullptr).ok());
  pair.Settle();
  EXPECT_EQ(refusals, 0);
  EXPECT_EQ(window, ".acd");
  for (const char* expected : {"ab", "cd"}) {
    EXPECT_TRUE(
        pair.server->ReceiveAndWait(1, absl::MakeSpan(word)).status.ok());
    EXPECT_EQ(word, expected);
  }
}

TEST(Bursts, AForkedChildHasNoShortWay) {
  std::string word = "word";
  const Buffer buffer = absl::MakeSpan(word);
  Pair pair;
  pair.Connect({});
  const Region region =
      *pair.server->Register(word.data(), 4, {.remote_write = true});
  const RemoteKey key = *region.Key();
  // So that an operation is free.
  EXPECT_TRUE(pair.to_server.SendAndWait(1, word).status.ok());
  const pid_t child = fork();
  if (child == 0) {
    const auto ignore = [](const Completion&) {};
    _exit(static_cast<int>(pair.to_server.Send(1, word, nullptr).ok() ||
                           pair.to_server.Put(word, key, 0, nullptr).ok() ||
                           pair.to_server.Receive(1, buffer, ignore).ok() ||
                           pair.client->Receive(1, buffer, ignore).ok()));
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

// The copy has a form for each range of sizes.
TEST(Bursts, EverySmallSizeArrivesWhole) {
  constexpr size_t kLargest = 140;
  std::vector<std::string> buffers(kLargest + 1,
                                   std::string(kLargest + 1, '#'));
  std::vector<Result> results(kLargest + 1);
  Pair pair;
  pair.Connect({});
  for (size_t size = 0; size <= kLargest; ++size) {
    ASSERT_TRUE(
        pair.to_client
            .Receive(1, absl::MakeSpan(buffers[size]), results[size].callback())
            .ok());
    const std::string message = scenarios::Pattern(size, size);
    ASSERT_TRUE(pair.Until(
        [&] { return pair.to_server.Send(1, message, nullptr).ok(); }));
  }
  for (size_t size = 0; size <= kLargest; ++size) {
    EXPECT_EQ(pair.Wait(results[size]).length, size);
    EXPECT_EQ(buffers[size], scenarios::Pattern(size, size) +
                                 std::string(kLargest + 1 - size, '#'));
  }
}

}  // namespace
}  // namespace faultline::transport_tests
